"""A user's mypy knows the arguments and results of tasks."""

import subprocess
import sys
from pathlib import Path


def test_mypy_infers_every_type_and_finds_every_mistake_in_the_sample(pytestconfig):
    sample = Path(__file__).with_name("typing_sample.py")
    # In strict mode, a `type: ignore` that silences nothing is an error too.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", sample]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
