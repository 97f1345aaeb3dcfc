"""An exception from inside the PyTorch back end, as one message with its place and its numbers."""

from __future__ import annotations

import ast
import linecache
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from trtllm_lens.errors import BuildError, LensError, Unsupported
from trtllm_lens.headless.installation import Installation

_LONGEST_MESSAGE = 600
_MOST_VALUES = 8


def load_failure(error: BaseException, installation: Installation, part: str) -> Unsupported:
    """Whatever keeps a `part` of the release from loading says nothing of the deployment."""
    reason = explain_failure(error, installation, "")
    return Unsupported(str(reason) if reason is error else f"{part} does not load without a GPU. {reason}")


def explain_failure(error: BaseException, installation: Installation, module: str) -> LensError:
    """`module` is the one that was running."""
    if isinstance(error, LensError):
        return error
    package = installation.root / "tensorrt_llm"
    frames = list(traceback.walk_tb(error.__traceback__))
    theirs = [entry for entry in frames if Path(entry[0].f_code.co_filename).is_relative_to(package)]
    text = " ".join(str(error).split())[:_LONGEST_MESSAGE].rstrip(".")
    what = f"{type(error).__name__}: {text}" if text else type(error).__name__
    release = installation.release
    if not theirs:
        return Unsupported(f"It is not built as a recording expects: {what}.")
    frame, line = theirs[-1]
    file = Path(frame.f_code.co_filename).relative_to(installation.root).as_posix()
    owner = type(frame.f_locals["self"]).__name__ + "." if "self" in frame.f_locals else ""
    place = f"{f' in {module}' if module else ''} ({file}:{line}, {owner}{frame.f_code.co_name})"
    is_its_verdict = frame is frames[-1][0] and (condition := condition_at(frame, line)) is not None
    if not is_its_verdict:
        # It may be a fault of the deployment, or of a stand-in. A good deployment must never be called broken.
        return Unsupported(f"It fails{place} with {what}.")
    if isinstance(error, AssertionError) and condition:
        what = f"`{ast.unparse(condition)}` does not hold{f': {text}' if text else ''}"
    values = dict(_values(condition, frame)) if condition else {}
    numbers = ", ".join(f"{name} is {value}" for name, value in list(values.items())[:_MOST_VALUES])
    problem = f"{release} fails{place}: {what}.{f' Here {numbers}.' if numbers else ''}"
    return BuildError(problem, "", "upstream-refuses", module)


def condition_at(frame: FrameType, line: int) -> ast.expr | None:
    """What the `assert` on this line tests, or the `if` above its `raise`. None for any other statement."""
    found: ast.expr | None = None
    guard: ast.expr = ast.Constant(True)
    for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            if isinstance(node, ast.If):
                guard = node.test
            found = node.test if isinstance(node, ast.Assert) else guard if isinstance(node, ast.Raise) else None
    return found


def _values(node: ast.AST, frame: FrameType) -> Iterator[tuple[str, object]]:
    """The numbers behind the variables and attributes of an expression."""
    if isinstance(node, ast.Name | ast.Attribute):
        first, *rest = ast.unparse(node).split(".")
        value = frame.f_locals.get(first)
        for name in rest:
            value = getattr(value, name, None)
        if isinstance(value, int | float | str | tuple):
            yield ast.unparse(node).removeprefix("self."), value
        return
    for child in ast.iter_child_nodes(node):
        yield from _values(child, frame)
