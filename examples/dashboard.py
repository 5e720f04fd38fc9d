"""Shows the dashboard on the demo's traffic, until Ctrl-C.

    make dashboard

Webhooks mostly wait for their host's limit. So that there is also a queue to look at, a small
lane of exports is flooded by one tenant every minute.
"""

import asyncio
import logging
import os
import random
from contextlib import suppress

import httpx
from fastapi import Request

import aiopq
from examples.traffic import send_round, serve, targets
from examples.webhooks import app, scheduler

scheduler.configure("memory://", lanes={"exports": 4}, capacity=1000, grace=0)


@scheduler.task(lane="exports", expires=50)
async def export(pages: int) -> None:
    for page in range(1, pages + 1):
        await asyncio.sleep(0.05)
        aiopq.current_job().progress(page, pages)


async def on_loopback(request: Request) -> bool:
    """Enough for a demo. A real check looks at a session or a password."""
    return request.url.hostname == "127.0.0.1"


app.mount("/dashboard", aiopq.dashboard.create(scheduler, authorize=on_loopback))


async def request_exports(tenant: str, count: int, priority: int) -> None:
    with suppress(aiopq.QueueFull):  # Someone has paused the lane; the overview counts these.
        as_tenant = export.options(tenant=tenant, priority=priority, wait=0)
        await as_tenant.submit_many([(random.randint(2, 8),) for _ in range(count)])


async def main() -> None:
    async with (
        serve(targets) as targets_url,
        serve(app) as url,
        httpx.AsyncClient(base_url=url) as service,
    ):
        print(f"The dashboard is at {url}/dashboard/ until you press Ctrl-C.")
        while True:
            await request_exports("bulkmail", 350, aiopq.NORMAL)
            await request_exports("corner-shop", 60, aiopq.LOW)
            for second in range(60):
                if second % 10 == 0:
                    with suppress(httpx.HTTPError):  # The service is full, or stopping.
                        await send_round(service, targets_url)
                    await request_exports("acme", 45, aiopq.HIGH)
                await request_exports("corner-shop", random.randint(0, 8), aiopq.NORMAL)
                await asyncio.sleep(1)


if __name__ == "__main__":
    os.environ["no_proxy"] = "127.0.0.1"
    logging.getLogger("aiopq").addHandler(logging.NullHandler())  # The dashboard shows failures.
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
