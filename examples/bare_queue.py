"""The queue alone, without a scheduler: a flood, a small tenant and an urgent item.

python -m examples.bare_queue
"""

import asyncio

import aiopq


async def produce(queue: aiopq.BoundedPriorityQueue[str]) -> None:
    for number in range(4):
        await queue.put(f"newsletter {number}", tenant="bulkmail")
    await queue.put("receipt", tenant="corner-shop")
    await queue.put("password reset", priority=aiopq.HIGH)
    await queue.put("newsletter 4", tenant="bulkmail")  # The queue is full, so this waits.
    queue.close()


async def consume(queue: aiopq.BoundedPriorityQueue[str]) -> None:
    async for mail in queue:
        print(mail)


async def main() -> None:
    queue = aiopq.BoundedPriorityQueue[str](maxsize=6)
    await asyncio.gather(produce(queue), consume(queue))


if __name__ == "__main__":
    asyncio.run(main())
