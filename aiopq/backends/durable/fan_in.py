"""A store that linked a huge fan-in in one step would keep everyone else waiting."""

from collections.abc import Iterable

from aiopq.backends import refusals
from aiopq.backends.durable.wire import Store, Terms
from aiopq.jobs.states import DONE, FINAL

LINKS_AT_ONCE = 1000


async def dependency_terms(store: Store, ids: list[str], *, may_be_pruned: bool) -> Terms:
    """Cut the ids into lists. The store only checks the first, so the others are checked here."""
    if len(ids) <= LINKS_AT_ONCE:
        return Terms(after=ids)
    unfinished: list[str] = []
    for some in _in_lists(ids):
        states = {row["id"]: row["state"] for row, _ in await store.load(some, bodies=False)}
        for job_id in some:
            if job_id not in states:
                if not may_be_pruned:
                    raise refusals.unknown_dependency(job_id)
            elif states[job_id] not in FINAL:
                unfinished.append(job_id)
            elif states[job_id] != DONE:
                return Terms(after=[job_id])  # It settles the matter.
    first, *later = _in_lists(unfinished) or [[]]
    return Terms(after=first, after_later=later)


def unlinked(ids: Iterable[str], terms: Terms) -> list[list[str]]:
    """The dependencies that the terms leave out because they are done, in lists."""
    return _in_lists(list(set(ids).difference(terms["after"], *terms.get("after_later", ()))))


def _in_lists(ids: list[str]) -> list[list[str]]:
    return [ids[start : start + LINKS_AT_ONCE] for start in range(0, len(ids), LINKS_AT_ONCE)]
