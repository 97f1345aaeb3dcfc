"""Turn an exception from inside TensorRT-LLM, or from a user's model class, into one message."""

from __future__ import annotations

import re
import sysconfig
import traceback
from pathlib import Path

from trtllm_lens.errors import BuildError, InputError, LensError, Unsupported
from trtllm_lens.headless.installation import Installation

_LONGEST_MESSAGE = 1000
_MOST_FRAMES = 20
_OUR_PACKAGE = Path(__file__).parents[3]


def explain(
    error: BaseException, installation: Installation, origin: str = "", module: str = "", reason: str = ""
) -> LensError:
    """`origin` names the model's config. `reason` is what TensorRT logged, if it was TensorRT that refused."""
    if isinstance(error, LensError):
        return error
    package = installation.root / "tensorrt_llm"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if _is_under(frame, package)]
    users = [frame for frame in frames if frame not in theirs and not _is_library(frame)]
    what = _describe(error, frames[-1])
    if reason:
        what += f" TensorRT says: {reason}"
    where = f" in {module}" if module else ""
    raised_at = ""
    if theirs and (not users or frames.index(theirs[-1]) > frames.index(users[-1])):
        last = theirs[-1]
        raised_at = f" ({Path(last.filename).relative_to(installation.root).as_posix()}:{last.lineno}, {last.name})"

    if users or (isinstance(error, SyntaxError) and not _is_in(error.filename or "", package)):
        trace = "".join(traceback.format_list(users[-_MOST_FRAMES:]))
        return BuildError(
            f"Your model class failed{where}:\n{trace}{what}{raised_at}", "", "model-class-failed", module
        )
    if installation.headless and (operator := re.search(r"'_OpNamespace' '\w+' object has no attribute '(\w+)'", what)):
        fix = "Run where TensorRT-LLM is installed."
        return Unsupported(f"This build calls the compiled operator {operator[1]}{raised_at}. {fix}")
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        first = error.errors()[0]
        setting = ".".join(map(str, first["loc"]))
        return InputError(f"{installation.release} does not take {first['input']!r:.80} for {setting}: {first['msg']}.")
    if origin and theirs and (fault := _config_fault(error, theirs[-1])):
        file = "--build_config" if Path(theirs[-1].filename).name == "builder.py" else origin
        return InputError(f"{file}: {fault.format(release=installation.release)}{raised_at}.")
    code = "tensorrt-rejects" if reason else "upstream-refuses"
    return BuildError(f"{installation.release} fails{where}{raised_at}: {what}", "", code, module)


def _config_fault(error: BaseException, frame: traceback.FrameSummary) -> str | None:
    """The releases do not check their configs: a field that is missing or unknown fails where it is first met."""
    text = str(error)
    missing = re.fullmatch(r"'(?!Plugin|Build)\w*Config' object has no attribute '(\w+)'", text)
    missing = missing or re.search(r"Config.__init__\(\) missing .*?'(\w+)'", text)
    reads_config = frame.name == "from_dict" or Path(frame.filename).name == "config.py"
    if isinstance(error, KeyError) and reads_config:
        missing = re.fullmatch(r"'(\w+)'", text)
    if missing:
        return f"{missing[1]} is missing. Add it: {{release}} reads it"
    if unknown := re.search(r"(?:Config|Mapping).__init__\(\) got an unexpected keyword argument '(\w+)'", text):
        return f"{unknown[1]} is unknown to {{release}}. Remove it, or use the release that wrote the file"
    return None


def _describe(error: BaseException, innermost: traceback.FrameSummary) -> str:
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).rstrip()
    text = str(error).strip()[:_LONGEST_MESSAGE]
    if not text and isinstance(error, AssertionError):
        text = f"`{innermost.line}` does not hold."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _is_in(filename: str, folder: Path) -> bool:
    return Path(filename).is_relative_to(folder)


def _is_under(frame: traceback.FrameSummary, folder: Path) -> bool:
    return _is_in(frame.filename, folder)


def _is_library(frame: traceback.FrameSummary) -> bool:
    if frame.filename.startswith("<") or {"site-packages", "dist-packages"} & set(Path(frame.filename).parts):
        return True
    return _is_under(frame, _OUR_PACKAGE) or _is_under(frame, Path(sysconfig.get_path("stdlib")))
