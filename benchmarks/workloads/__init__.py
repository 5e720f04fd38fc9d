"""The work that is measured. A workload takes a subject and sizes, and returns named figures."""


def check(condition: object, complaint: str) -> None:
    """Fail the trial: a figure for work that was not done is worth nothing."""
    if not condition:
        raise RuntimeError(complaint)
