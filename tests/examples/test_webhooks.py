"""The webhook service on the virtual clock, with targets that answer in the same process."""

import runpy
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.delenv("AIOPQ_URL", raising=False)
    return SimpleNamespace(**runpy.run_module("examples.webhooks"))


class Service(httpx.AsyncClient):
    def __init__(self, example):
        super().__init__(transport=httpx.ASGITransport(example.app), base_url="http://service")
        self.clock = None
        self.answers = []  # What the targets say before they say 200
        self.deliveries = []

    async def target(self, request):
        second = (self.clock.now() - START).total_seconds()
        self.deliveries.append((round(second, 3), request.url.host, request.content.decode()))
        return self.answers.pop(0) if self.answers else httpx.Response(200)

    async def send_hook(self, tenant, host="a.test"):
        hook = {"url": f"http://{host}/", "body": tenant}
        return await self.post(f"/tenants/{tenant}/hooks", json=hook)

    async def status(self, accepted):
        return (await self.get(f"/jobs/{accepted.json()}")).json()


@pytest.fixture
async def service(example):
    async with Service(example) as service:
        example.http.override(httpx.AsyncClient(transport=httpx.MockTransport(service.target)))
        async with example.scheduler.testing(START) as service.clock:
            yield service


async def test_paid_tenants_go_first_and_free_ones_are_not_starved(example, service):
    await example.scheduler.pause()
    for tenant in ["bulkmail"] * 30 + ["acme"] * 30:
        await service.send_hook(tenant)
    await example.scheduler.resume()
    await service.clock.advance(10)

    first_half = Counter(tenant for *_, tenant in service.deliveries[:30])
    assert 1 <= first_half["bulkmail"] <= 5
    assert len(service.deliveries) == 60


async def test_each_host_gets_ten_a_second_and_holds_up_no_other(service):
    for host in ["a.test"] * 25 + ["b.test"]:
        await service.send_hook("acme", host)
    await service.clock.advance(10)

    assert Counter(delivery[:2] for delivery in service.deliveries) == {
        (0, "a.test"): 10,
        (1, "a.test"): 10,
        (2, "a.test"): 5,
        (0, "b.test"): 1,
    }


async def test_a_target_that_asks_for_a_pause_gets_it(service):
    service.answers.append(httpx.Response(429, headers={"Retry-After": "120"}))
    accepted = await service.send_hook("acme")
    await service.clock.advance(300)

    assert [second for second, *_ in service.deliveries] == [0, 120]
    assert (await service.status(accepted))["state"] == "done"


async def test_a_target_that_sends_a_nonsense_header_is_still_retried(service):
    service.answers.append(httpx.Response(503, headers={"Retry-After": "soon"}))
    accepted = await service.send_hook("acme")
    await service.clock.advance(1)

    status = await service.status(accepted)
    assert (status["state"], status["attempt"]) == ("done", 2)


async def test_a_burst_of_requests_causes_one_reindex_that_reports_progress(service):
    for _ in range(3):
        await service.send_hook("acme")
    requests = [await service.post("/tenants/acme/reindex") for _ in range(5)]
    await service.clock.advance(10)

    assert len({accepted.json() for accepted in requests}) == 1
    status = await service.status(requests[0])
    assert (status["state"], status["progress"]) == ("done", {"done": 3, "total": 3})


async def test_the_nightly_report_counts_the_failures_of_each_tenant(example, service):
    service.answers += [httpx.Response(500)] * 4
    await service.send_hook("corner-shop")
    await service.clock.advance(2 * 3600)

    [schedule] = await example.scheduler.schedules.list()
    report = await example.scheduler.job(schedule.last_job)
    assert schedule.last_run == datetime(2030, 1, 1, 1, 30, tzinfo=UTC)
    assert report == {"acme": 0, "bulkmail": 0, "corner-shop": 1}


async def test_a_tenant_whose_share_is_full_is_told_when_to_come_back(example, service):
    await example.scheduler.pause()
    await example.deliver.options(tenant="bulkmail").submit_many([("http://a.test/", "")] * 1000)

    refusal = await service.send_hook("bulkmail")
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert (await service.send_hook("corner-shop")).status_code == 202


async def test_bad_requests_are_turned_down(service):
    assert (await service.send_hook("nobody")).status_code == 404
    assert (await service.send_hook("acme", host="")).status_code == 422
    assert (await service.get("/jobs/nothing")).status_code == 404
