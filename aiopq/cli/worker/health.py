"""The health check: the worker's HTTP endpoint, and `aiopq health`, which calls it."""

import json as json_module
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated

from typer import Option

from aiopq import Error
from aiopq.cli import output
from aiopq.cli.options import Json
from aiopq.cli.text import diagnostic

LOOPBACK = "127.0.0.1"
PORT_VARIABLE = "AIOPQ_HEALTH_PORT"
_PATIENCE = 5.0


@contextmanager
def answering(host: str, port: int, checks: Mapping[str, Callable[[], list[str]]]) -> Iterator[int]:
    """Serve each check, which lists problems, under its path. Yield the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = _PATIENCE

        def do_GET(self) -> None:
            if (check := checks.get(self.path.partition("?")[0])) is None:
                self.send_error(HTTPStatus.NOT_FOUND, explain=f"Ask for {' or '.join(checks)}")
                return
            problems = [diagnostic(problem) for problem in check()]
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(output.as_json({"ok": not problems, "problems": problems}).encode())

        def log_message(self, *_: object) -> None:
            """Probes would fill the log."""

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise Error(f"the health check cannot listen on {host}:{port}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def health(
    port: Annotated[
        int, Option(min=1, max=65535, envvar=PORT_VARIABLE, help="The worker's `--health-port`.")
    ],
    json: Json = False,
) -> None:
    """Exit with 0 if the worker on this host is healthy, and with 1 if not."""
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=_PATIENCE)) as connection:
            connection.request("GET", "/health")
            problems = json_module.load(connection.getresponse())["problems"]
    except (OSError, HTTPException, ValueError, KeyError) as error:
        problems = [f"no worker answers on port {port}: {error}"]
    if json:
        output.print_json({"ok": not problems, "problems": problems})
    if problems:
        raise Error(f"unhealthy: {'; '.join(problems)}")
    if not json:
        output.print_line("Healthy.")
