import pytest

from tests.dashboard.host import client_of, dead_letters, fail, press, until_dead, work


async def test_one_lane_is_paused_and_resumed(start):
    scheduler = await start(lanes={"express": 1})
    for action, paused in ("pause", ["express"]), ("resume", []):
        (await press(client_of(scheduler), action, ["express"])).raise_for_status()
        lanes = (await scheduler.stats()).lanes
        assert [name for name, lane in lanes.items() if lane.paused] == paused


async def test_a_job_is_cancelled_once(scheduler, client):
    job = await scheduler.task(work).options(delay=3600).submit()
    assert (await press(client, "cancel", [job.id])).text == "Cancelled 1 job."
    assert (await job.status()).state == "cancelled"
    again = await press(client, "cancel", [job.id])
    assert again.status_code == 409
    assert "finished or gone already" in again.text


async def test_only_the_named_letters_are_replayed_or_purged(scheduler, client):
    first, second, purged, kept = await dead_letters(scheduler.task(fail), *"abcd")
    await scheduler.pause()
    assert (await press(client, "replay", [first, second])).text == "Replayed 2 dead letters."
    assert (await press(client, "purge", [purged])).text == "Purged 1 dead letter."
    assert [job.id for job in await scheduler.jobs(state="queued")] == [first, second]
    assert [letter.id for letter in await scheduler.dead.list()] == [kept]


async def test_a_letter_that_cannot_be_replayed_is_named_and_the_rest_go_on(scheduler, client):
    task = scheduler.task(fail)
    keyed, free = await until_dead(await task.options(key="k").submit("a"), await task.submit("b"))
    await scheduler.pause()
    await task.options(key="k").submit("c")
    response = await press(client, "replay", [keyed, free])
    assert response.status_code == 409
    assert response.text.startswith(f"Replayed 1 of 2 dead letters: job {keyed} cannot be replayed")
    assert (await scheduler.status(free)).state == "queued"


async def test_an_unknown_lane_is_named(client):
    response = await press(client, "pause", ["expres"])
    assert response.status_code == 409
    assert "'expres'" in response.text


async def test_an_action_without_a_list_of_targets_does_nothing(scheduler, client):
    for targets in None, [], [None], "default", {"lane": "default"}, ["default"] * 501:
        assert (await press(client, "pause", targets)).status_code == 400
    assert not (await scheduler.stats())["default"].paused


@pytest.mark.stores_only
async def test_a_process_that_knows_no_task_can_look_and_replay(start):
    worker = await start(lanes={"express": 1})
    (dead,) = await dead_letters(worker.task(lane="express")(fail), "no route")
    client = client_of(await start(workers=0, create=False))
    assert "no route" in (await client.get(f"job?id={dead}")).text
    assert "Lane express" in (await client.get("")).text
    (await press(client, "pause", ["express"])).raise_for_status()
    (await press(client, "replay", [dead])).raise_for_status()
    assert (await worker.stats())["express"].paused
    assert await worker.dead.list() == []
