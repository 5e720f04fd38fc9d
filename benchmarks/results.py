"""What a run found, how it stands against the targets, and its form as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass
class Result:
    title: str
    unit: str
    floor: float | None
    goal: float | None
    limit: float | None
    note: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None

    @property
    def ours(self) -> float | None:
        return None if self.error else median(self.samples["aiopq"])

    @property
    def peers(self) -> dict[str, float]:
        return {name: median(runs) for name, runs in self.samples.items() if name != "aiopq"}

    @property
    def ratio(self) -> float | None:
        return min(self.peers.values()) / self.ours if self.peers and self.ours else None

    @property
    def verdict(self) -> str:
        if self.error:
            return "failed"
        if self.limit is not None:
            return "met" if self.ours <= self.limit else "missed"
        if self.floor is None or self.ratio is None:
            return ""
        if self.goal and self.ratio >= self.goal:
            return "goal met"
        return "met" if self.ratio >= self.floor else "missed"


@dataclass
class Run:
    setting: str
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        return cls(saved["setting"], [Result(**result) for result in saved["results"]])
