"""Runs the Python blocks of a Markdown page: `python -m tests.docs.page docs/tutorial.md`.

The blocks run in order, as one module named `app`, and may use `await` at the top level.
A `text` block straight after one is what it must print. Functions named `test_*` are called.
"""

import ast
import asyncio
import inspect
import io
import re
import sys
import textwrap
from contextlib import redirect_stdout
from dataclasses import dataclass
from difflib import ndiff
from pathlib import Path
from types import ModuleType

BLOCK = re.compile(
    r"^ *```py(?:thon)?\b[^\n]*\n(?P<code>.*?)^ *```\n(?:\n```text\n(?P<output>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    line: int
    code: str
    output: str | None


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(text.count("\n", 0, it.start("code")) + 1, textwrap.dedent(it["code"]), it["output"])
        for it in BLOCK.finditer(text)
    ]


def run(page):
    module = sys.modules["app"] = ModuleType("app")
    with asyncio.Runner() as runner:

        def finish(result):
            if inspect.iscoroutine(result):
                runner.run(result)

        for block in blocks_of(page):
            source = "\n" * (block.line - 1) + block.code  # So tracebacks show the page's lines
            code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            with redirect_stdout(io.StringIO()) as printed:
                finish(eval(code, vars(module)))
            if block.output not in (None, printed.getvalue()):
                difference = ndiff(block.output.splitlines(), printed.getvalue().splitlines())
                sys.exit("\n".join([f"{page}:{block.line} printed something else", *difference]))
        for name, test in list(vars(module).items()):
            if name.startswith("test_"):
                finish(test())


if __name__ == "__main__":
    run(Path(sys.argv[1]))
