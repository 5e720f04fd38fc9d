"""A run as a Markdown table, which also reads well in a terminal, and as a plot."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.results import Result, Run

COLUMNS = ["Work", "aiopq", "Beside", "Ratio", "Target", "Verdict", "Note"]
COLOURS = {"goal met": "#1a7f37", "met": "#6fba82", "missed": "#cf222e", "": "#8c959f"}


def table(run: Run) -> str:
    notes = list(dict.fromkeys(filter(None, map(_note, run.results))))
    numbers = {note: str(number) for number, note in enumerate(notes, 1)}
    lines = [[*_cells(result), numbers.get(_note(result), "")] for result in run.results]
    body = tabulate(lines, COLUMNS, tablefmt="github", disable_numparse=True)
    footnotes = "".join(f"\n{number}. {note}" for note, number in numbers.items())
    return f"{run.setting}\n\n{body}\n{footnotes}".rstrip() + "\n"


def plot(run: Run, path: Path) -> None:
    """One bar a row, from parity to its ratio, with a tick at its target."""
    results = [result for result in run.results if result.ratio]
    figure = Figure(figsize=(6, 0.6 + 0.2 * len(results)))
    axes = figure.subplots()
    for place, result in enumerate(results):
        axes.barh(place, result.ratio - 1, left=1, color=COLOURS[result.verdict])
        if result.floor:
            axes.plot(result.floor, place, "k|")
    labels = [f"{each.title}, beside {min(each.peers, key=each.peers.get)}" for each in results]
    axes.set_yticks(range(len(results)), labels, fontsize=8)
    axes.set_ylim(len(results), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labeltop=True)
    axes.grid(axis="x", alpha=0.3)
    axes.set_title("aiopq's lead; a tick marks the target")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None})


def _cells(result: Result) -> list[str]:
    return [
        result.title,
        "" if result.error else f"{_number(result.ours)} {result.unit}",
        "; ".join(f"{name} {_number(figure)}" for name, figure in result.peers.items()),
        f"{_number(result.ratio)}x" if result.ratio else "",
        _target(result),
        result.verdict,
    ]


def _target(result: Result) -> str:
    if result.limit is not None:
        return f"≤ {result.limit:g}"
    if result.goal:
        return f"{result.floor:g}x, goal {result.goal:g}x"
    return f"{result.floor:.2g}x" if result.floor else ""


def _note(result: Result) -> str:
    if result.error:
        system = result.error.partition(":")[0]
        return f"{system}: {result.error.splitlines()[-1].removeprefix(f'{system}: ')}"
    return result.note.strip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
