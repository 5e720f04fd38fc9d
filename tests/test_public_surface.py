"""What `import aiopq` gives and loads, and how its packages depend on each other."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import aiopq

PACKAGE = Path(aiopq.__file__).parent
PUBLIC = """
    Scheduler SchedulerOptions Task TaskOptions Submitter Job JobOptions RunningJob current_job
    Resource VirtualClock Retry RetryAfter Fail Limit DeadLetters Schedules Settings Duration
    BoundedPriorityQueue Fair Frontier Strict HIGH NORMAL LOW DeadlineHeap Timer
    Status State Reason Progress DeadLetter RetryNotice ScheduleStatus
    Stats LaneStats Backlog Health
    Error QueueFull QueueEmpty QueueClosed NotRunning AlreadyRunning WrongContext JobFailed
    JobCancelled JobNotFound Conflict Deadlock StoreError StoreUnavailable MissingExtra
"""
# Each may import those before it.
LAYERS = "errors extras checks queue timers jobs backends telemetry scheduler dashboard cli"
EXTRAS = "apsw hiredis jinja2 opentelemetry.sdk orjson pydantic redis rich starlette typer"


def imports_on_running(node):
    """The modules that the code imports, other than for type checkers."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names):
            yield from (f"{module}.{alias.name}" for alias in names)
    for child in ast.iter_child_nodes(node):
        yield from imports_on_running(child)


def test_the_public_names_are_exactly_these():
    visible = {
        name
        for name, value in vars(aiopq).items()
        if name[0] != "_" and not inspect.ismodule(value)
    }
    assert sorted(aiopq.__all__) == sorted(visible) == sorted(PUBLIC.split())


def test_every_exception_is_public_and_derives_from_error():
    values = [*vars(aiopq).values(), *vars(aiopq.errors).values()]
    exceptions = [it for it in values if inspect.isclass(it) and issubclass(it, BaseException)]
    assert all(issubclass(it, aiopq.Error) and it.__name__ in aiopq.__all__ for it in exceptions)


def test_importing_it_and_making_a_scheduler_loads_no_extra():
    script = "import sys, aiopq; aiopq.Scheduler(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "aiopq" in loaded and not set(loaded) & set(EXTRAS.split())


def test_imports_point_one_way():
    layers, backwards = LAYERS.split(), []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            later = tuple(f"aiopq.{name}." for name in layers[layers.index(layer) + 1 :])
            modules = imports_on_running(ast.parse(path.read_text()))
            backwards += [(path.name, it) for it in modules if f"{it}.".startswith(later)]
    assert not backwards


def test_it_ships_its_types():
    assert (PACKAGE / "py.typed").exists()
