"""SIGTERM to a real uvicorn."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from tests.examples.programs import uvicorn

APP = "tests.examples.stopping_app:app"
post = partial(httpx.post, timeout=30, trust_env=False)


def test_sigterm_accounts_for_a_short_job_long_jobs_and_a_blocked_producer():
    with ThreadPoolExecutor() as threads, uvicorn(APP) as (server, url):
        post(f"{url}/submit/short").raise_for_status()
        running, queued = (post(f"{url}/submit/long").json() for _ in range(2))
        blocked = threads.submit(post, f"{url}/submit/long")
        server.wait_for("submitting", times=4)
        server.process.terminate()
        server.wait()

        assert "the short job has finished" in server.output
        assert f"saved {running}: shutdown" in server.output
        assert f"saved {queued}: shutdown" in server.output
        assert "2 unfinished job(s) became dead letters" in server.output
        assert blocked.result().status_code == 503
        assert "Application shutdown complete" in server.output


def test_a_shutdown_timeout_ends_a_request_that_awaits_a_long_job():
    with (
        ThreadPoolExecutor() as threads,
        uvicorn(APP, "--timeout-graceful-shutdown=1") as (server, url),
    ):
        request = threads.submit(post, f"{url}/await")
        server.wait_for("a long job has started")
        server.process.terminate()
        server.wait()

        assert request.result().status_code == 500
        assert "1 unfinished job(s) became dead letters" in server.output
        assert "Application shutdown complete" in server.output
