"""The size and shape of one soak."""

from dataclasses import dataclass
from random import Random


@dataclass(frozen=True)
class Plan:
    jobs: int
    faults: int
    seed: int
    lease: float
    patience: float
    only: list[str] | None
    sabotage: str | None

    def random(self, purpose):
        return Random(f"{self.seed} {purpose}")

    def deal(self, faults):
        """Every kind comes once, in a seeded order, before any comes again."""
        kinds = [kind for kind in faults if not self.only or kind in self.only]
        if not kinds:
            raise SystemExit(f"--only names none of this backend's faults: {', '.join(faults)}")
        random, dealt = self.random("deal"), []
        while len(dealt) < self.faults:
            dealt += random.sample(kinds, len(kinds))
        return dealt[: self.faults]

    def jobs_before(self, fault):
        """Faults are spread over the jobs, so that a slow machine meets no more of them."""
        return self.jobs * (fault + 1) // (self.faults + 1)
