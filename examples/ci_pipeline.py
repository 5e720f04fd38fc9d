"""A CI pipeline manager: two builds at a time, each after those that it needs.

    python -m examples.ci_pipeline

Under `Frontier` a hotfix moves up, yet no step that is ready is overtaken more than three times.
"""

import asyncio

import aiopq

NEEDS = {"compile": [], "lint": [], "test": ["compile"], "deploy": ["lint", "test"]}
BRANCHES = {"main": aiopq.NORMAL, "experiment": aiopq.LOW, "hotfix": aiopq.HIGH}

scheduler = aiopq.Scheduler(policy=aiopq.Frontier(max_deferment=3))


@scheduler.task(timeout=600)
async def build(branch: str, step: str) -> None:
    print(f"start  {branch} {step}")
    await asyncio.sleep(0.05)  # In place of the step's command
    print(f"end    {branch} {step}")
    if (branch, step) == ("experiment", "test"):
        raise aiopq.Fail("the tests failed")


build.limit(aiopq.Limit("builders", concurrency=2))


async def push(branch: str, priority: int) -> None:
    jobs: dict[str, aiopq.Job[None]] = {}
    for step, needs in NEEDS.items():
        in_turn = build.options(priority=priority, after=[jobs[need] for need in needs])
        jobs[step] = await in_turn.submit(branch, step)


async def main() -> None:
    async with scheduler:
        for branch, priority in BRANCHES.items():
            await push(branch, priority)
        await scheduler.join()
        for letter in await scheduler.dead.list():
            print(f"dead   {' '.join(letter.args)} ({letter.reason})")


if __name__ == "__main__":
    asyncio.run(main())
