"""What the buttons do. Each posts a JSON list of lanes or ids, and gets a sentence back."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from aiopq.dashboard.pages import LETTERS_PER_PAGE
from aiopq.dashboard.rendering import UNREACHABLE
from aiopq.dashboard.wording import counted
from aiopq.errors import Conflict, JobNotFound, QueueFull
from aiopq.scheduler.scheduler import Scheduler

# Each action's outcome, what it applies to, and the call, which gives False if it changed nothing.
ACTIONS: dict[str, tuple[str, str, Callable[[Scheduler, str], Awaitable[object]]]] = {
    "pause": ("Paused", "lane", lambda scheduler, lane: scheduler.pause(lane)),
    "resume": ("Resumed", "lane", lambda scheduler, lane: scheduler.resume(lane)),
    "cancel": ("Cancelled", "job", lambda scheduler, id: scheduler.job(id).cancel()),
    "replay": ("Replayed", "dead letter", lambda scheduler, id: scheduler.dead.replay(id)),
    "purge": ("Purged", "dead letter", lambda scheduler, id: scheduler.dead.purge(id)),
}


def endpoint(scheduler: Scheduler, name: str) -> Callable[[Request], Awaitable[Response]]:
    outcome, noun, call = ACTIONS[name]

    async def act(request: Request) -> Response:
        if not (targets := await _targets(request)):
            return PlainTextResponse(
                f"Send a JSON list of 1 to {LETTERS_PER_PAGE} lanes or ids.", 400
            )
        changed, status, why = 0, 200, ""
        for target in targets:
            try:
                if await call(scheduler, target) is False:
                    status, why = 409, f"the {noun} is finished or gone already"
                else:
                    changed += 1
            except (Conflict, JobNotFound, QueueFull, ValueError) as error:
                status, why = 409, str(error)
            except UNREACHABLE as error:
                status, why = 503, str(error)
                break
        if why:
            return PlainTextResponse(
                f"{outcome} {changed:,} of {counted(len(targets), noun)}: {why}", status
            )
        return PlainTextResponse(f"{outcome} {counted(changed, noun)}.")

    return act


async def _targets(request: Request) -> list[str] | None:
    try:
        targets = await request.json()
    except ValueError:
        return None
    fits = isinstance(targets, list) and len(targets) <= LETTERS_PER_PAGE
    return targets if fits and all(isinstance(target, str) for target in targets) else None
