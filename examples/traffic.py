"""Real traffic for the webhook service, all of it on loopback."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

import httpx
import uvicorn
from fastapi import FastAPI, Response

# One round, in the order of sending: the tenant, the target's endpoint and how many webhooks.
ROUND = [
    ("bulkmail", "slow", 60),
    ("corner-shop", "slow", 5),
    ("acme", "slow", 10),
    ("acme", "flaky", 1),
    ("acme", "broken", 1),
]

targets = FastAPI(telemetry={"tracing": False})
visits = Counter[str]()


@targets.post("/slow/{hook}")
async def slow() -> None:
    await asyncio.sleep(0.2)


@targets.post("/flaky/{hook}")
async def fails_twice(hook: str) -> Response:
    visits[hook] += 1
    return Response(None, 503, {"Retry-After": "1"}) if visits[hook] <= 2 else Response()


@targets.post("/broken/{hook}")
async def always_fails() -> Response:
    return Response(None, 500)


@asynccontextmanager
async def serve(app: FastAPI) -> AsyncIterator[str]:
    """Run an application under uvicorn on a free loopback port, and give its URL."""
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="warning"))
    serving = asyncio.create_task(server.serve())
    try:
        while not server.started:
            if (await asyncio.wait([serving], timeout=0.01))[0]:
                raise RuntimeError("uvicorn ended before it had started")
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await serving


async def send_round(service: httpx.AsyncClient, targets_url: str) -> dict[str, list[str]]:
    """Send one `ROUND` to the service, and return the ids of the jobs by endpoint."""
    ids: dict[str, list[str]] = {}
    for tenant, endpoint, count in ROUND:
        for _ in range(count):
            hook = {"url": f"{targets_url}/{endpoint}/{uuid4().hex[:8]}", "body": "ping"}
            response = await service.post(f"/tenants/{tenant}/hooks", json=hook)
            ids.setdefault(endpoint, []).append(response.raise_for_status().json())
    return ids
