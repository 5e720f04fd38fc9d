"""Faults that the soak has found, each in the small."""

import asyncio

import pytest

from tests.backends.deployment import LEASE, Deployment, eventually, exit_code, letter_of, outcomes

pytestmark = pytest.mark.stores_only


@pytest.fixture
async def app(make_scheduler, tmp_path):
    settings = make_scheduler().settings
    async with Deployment(settings.url, tmp_path, name=settings.name, lease=LEASE / 2) as app:
        yield app


async def test_a_new_poison_job_does_not_take_a_healthy_suspect_with_it(app):
    web = await app.client()
    healthy = await web.hold.submit("healthy")
    for runs in 1, 2:
        worker = app.launch()
        await app.started("healthy", times=runs)
        worker.kill()
    worker = app.launch()
    await app.started("healthy", times=3)
    poison = await web.crash.submit()
    await exit_code(worker)
    await asyncio.sleep(LEASE)  # Both leases lapse, so that one step reclaims them.

    async def supervise():
        while True:
            await exit_code(app.launch())

    app.callback(asyncio.create_task(supervise()).cancel)
    await eventually(lambda: len(app.journal.labels("crash")) >= 2)
    app.journal.release("healthy")
    assert await outcomes(healthy)
    assert (await letter_of(poison)).reason == "crashed"
