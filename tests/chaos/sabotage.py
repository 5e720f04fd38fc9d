"""Breaks aiopq from outside, in the soak's own processes, to show that the checks can fail."""

import hashlib

from aiopq.backends.redis import store as redis_store
from aiopq.backends.sqlite import outcomes, upkeep


def ignore_tokens():
    leased = outcomes._leased

    def leased_to_anyone(flow, job_id, token):
        return leased(flow, job_id, (flow.ledger.jobs[job_id] or {}).get("token", token))

    outcomes._leased = leased_to_anyone
    _edit_script("job.token == token", "job.token")


def never_reclaim():
    assert upkeep._reclaim
    upkeep._reclaim = lambda *_: None
    _edit_script("\n  reclaim(upkeep)\n", "\n")


def _edit_script(old, new):
    script = redis_store._script
    text, _ = script(redis_store._EXCHANGE)
    assert old in text, f"the Redis script no longer has {old!r}"
    text = text.replace(old, new)
    edited = text, hashlib.sha1(text.encode()).hexdigest()
    redis_store._script = lambda parts: edited if parts == redis_store._EXCHANGE else script(parts)


BREAKS = {"tokens": ignore_tokens, "recovery": never_reclaim}
