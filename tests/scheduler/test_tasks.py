import asyncio
import functools
import subprocess
import sys

import pytest

import aiopq
from tests.scheduler.probes import echo_task, failure_of, results


@pytest.mark.representative
@pytest.mark.both_loops
async def test_a_job_gets_its_arguments_and_gives_its_result(scheduler):
    @scheduler.task
    async def join(first: str, second: str = "b", *rest: str, glue: str = "") -> str:
        return glue.join([first, second, *rest])

    assert await (await join.submit("a")) == "ab"
    assert await (await join.submit("x", "y", "z", glue="-")).result() == "x-y-z"


async def test_options_never_collide_with_parameter_names(scheduler):
    @scheduler.task
    async def clash(self: int, priority: str, key: str, delay: str) -> str:
        return f"{self} {priority} {key} {delay} {aiopq.current_job().priority}"

    job = await clash.options(priority=7).submit(self=1, priority="p", key="k", delay="d")
    assert await job == "1 p k d 7"
    assert await (await clash.submit(self=2, priority="p", key="k", delay="d")) == "2 p k d 0"


async def test_options_can_be_kept_reused_and_refined(scheduler):
    echo = echo_task(scheduler, priority=3)
    acme = echo.options(tenant="acme")
    submitters = acme, acme.options(priority=9), acme, echo
    statuses = [await (await submitter.submit()).status() for submitter in submitters]
    seen = [(status.tenant, status.priority) for status in statuses]
    assert seen == [("acme", 3), ("acme", 9), ("acme", 3), (None, 3)]
    assert repr(acme) == "<Submitter echo priority=3 tenant='acme'>"


@pytest.mark.representative
async def test_submit_many_returns_handles_in_order(scheduler):
    echo = echo_task(scheduler)
    jobs = await echo.options(tenant="acme").submit_many((n,) for n in range(1500))
    assert await results(jobs) == list(range(1500))
    assert len({job.id for job in jobs}) == 1500
    assert (await jobs[-1].status()).tenant == "acme"
    assert await echo.submit_many([]) == []


async def test_a_job_knows_itself(start):
    scheduler = await start(lanes={"express": 1})

    @scheduler.task(name="who")
    async def who() -> str:
        me = aiopq.current_job()
        return f"{me.id} {me.task} {me.attempt} {me.tenant} {me.priority} {me.lane}"

    job = await who.options(tenant="acme", priority=aiopq.HIGH, lane="express").submit()
    assert await job == f"{job.id} who 1 acme 10 express"


async def test_a_callable_object_and_a_partial_can_be_tasks():
    class Doubler:
        async def __call__(self, n):
            return 2 * n

    async def add(a, b):
        return a + b

    async with aiopq.Scheduler() as scheduler:
        double = scheduler.task(Doubler(), name="double")
        increment = scheduler.task(functools.partial(add, 1), name="increment")
        assert await results([await double.submit(4), await increment.submit(4)]) == [8, 5]


async def test_memory_passes_references():
    thing = object()
    async with aiopq.Scheduler() as scheduler:
        assert await (await echo_task(scheduler).submit(thing)) is thing


async def test_arguments_that_do_not_fit_make_a_readable_letter_in_memory():
    async with aiopq.Scheduler() as scheduler:
        failure = await failure_of(await echo_task(scheduler).submit(valeu=1))
    assert "valeu" in failure.letter.error


async def test_calling_a_task_just_runs_the_function():
    scheduler = aiopq.Scheduler()

    @scheduler.task
    def shout(text):
        """Make it loud."""
        return text.upper()

    assert shout("hey") == "HEY"
    assert await echo_task(scheduler)(5) == 5
    assert (shout.__name__, shout.__doc__) == ("shout", "Make it loud.")
    assert await scheduler.jobs() == []


def test_a_task_is_named_after_its_module_and_function():
    scheduler = aiopq.Scheduler()
    task = scheduler.task(asyncio.sleep)
    assert task.name == "asyncio.tasks.sleep"
    assert dict(scheduler.tasks) == {"asyncio.tasks.sleep": task}


@pytest.mark.parametrize(
    "how", [["shop/jobs.py"], ["-m", "shop.jobs"], ["-c", "import shop.jobs"]], ids=" ".join
)
def test_a_name_is_the_same_however_its_file_is_run(how, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/jobs.py").write_text(
        "import aiopq\ndef bill(): ...\nprint(aiopq.Scheduler().task(bill).name)"
    )
    output = subprocess.check_output([sys.executable, *how], cwd=tmp_path, text=True)
    assert output.strip() == "shop.jobs.bill"


def test_the_defaults_are_the_documented_ones():
    settings = aiopq.Scheduler().settings
    assert (settings.url, settings.name, settings.policy) == ("memory://", "default", aiopq.Fair(9))
    assert (settings.workers, settings.capacity, settings.tenant_capacity) == (100, 100_000, None)
    assert (settings.grace, settings.hook_grace, settings.lease, settings.keep) == (20, 5, 20, 3600)
    assert (aiopq.LOW, aiopq.NORMAL, aiopq.HIGH) == (-10, 0, 10)
    assert aiopq.Retry() == aiopq.Retry(5, base=1, cap=3600, jitter=True, on=Exception, demote=0)


async def test_configure_changes_a_stopped_scheduler_and_keeps_its_tasks():
    scheduler = aiopq.Scheduler(workers=0)
    echo = echo_task(scheduler)
    scheduler.configure(workers=2)
    async with scheduler:
        assert await (await echo.submit(1)) == 1
        assert (await scheduler.stats())["default"].workers == 2
