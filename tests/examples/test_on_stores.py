"""The examples in several real processes, on each store."""

import asyncio

import httpx
from fastapi import FastAPI

from examples.traffic import serve
from tests.examples.programs import running, uvicorn


class Target:
    def __init__(self):
        self.app = FastAPI()
        self.app.post("/{name}")(self.receive)
        self.received = []
        self.busy = self.busiest = 0

    async def receive(self, name: str):
        self.busy += 1
        self.busiest = max(self.busiest, self.busy)
        await asyncio.sleep(0.1)
        self.busy -= 1
        self.received.append(name)


def client_of(url):
    """Each request has a connection of its own, so that either worker may get it."""
    return httpx.AsyncClient(
        base_url=url, headers={"Connection": "close"}, timeout=30, trust_env=False
    )


async def final_status(client, accepted):
    async with asyncio.timeout(30):
        while not (status := (await client.get(f"/jobs/{accepted.json()}")).json())["finished_at"]:
            await asyncio.sleep(0.05)
    return status


async def test_two_uvicorn_workers_share_the_webhook_service(store):
    target, names = Target(), [f"hook-{number:02}" for number in range(14)]
    with uvicorn("examples.webhooks:app", workers=2, store=store) as (server, url):
        async with serve(target.app) as target_url, client_of(url) as client:
            hooks = [{"url": f"{target_url}/{name}", "body": ""} for name in names]
            sent = await asyncio.gather(
                *(client.post("/tenants/acme/hooks", json=hook) for hook in hooks)
            )
            reindexes = await asyncio.gather(
                *(client.post("/tenants/acme/reindex") for _ in range(6))
            )
            states = [(await final_status(client, accepted))["state"] for accepted in sent]
            reindex = await final_status(client, reindexes[0])
            report = (await client.post("/report")).json()
        server.process.terminate()
        server.wait()

        assert states == ["done"] * 14
        assert sorted(target.received) == names
        assert target.busiest == 2
        assert len({accepted.json() for accepted in reindexes}) == 1
        assert reindex["progress"] == {"done": 14, "total": 14}
        assert report == {"acme": 0, "bulkmail": 0, "corner-shop": 0}
        assert server.output.count("Application shutdown complete") == 2
        assert "Traceback" not in server.output


async def test_a_web_process_gets_its_answers_from_two_workers(store):
    worker = "worker", "examples.web_and_workers:scheduler", "--workers=1", "--processes=2"
    pids = set()
    with (
        running("aiopq", *worker, store=store),
        uvicorn("examples.web_and_workers:app", store=store) as (web, url),
    ):
        async with client_of(url) as client, asyncio.timeout(30):
            while len(pids) < 2:
                for answer in await asyncio.gather(*map(client.post, ["/primes/10000"] * 4)):
                    assert answer.json()["primes"] == 1229
                    pids.add(answer.json()["worker_pid"])

    assert web.process.pid not in pids
