"""The page as one file, which asks nothing of the network."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from trtllm_lens.outputs import write_own
from trtllm_lens.render import theme
from trtllm_lens.render.page.memory import fit_figures, memory_figures
from trtllm_lens.render.page.parts import PagePart, pack
from trtllm_lens.results import Verdict
from trtllm_lens.version import __version__

NO_VERDICT = Verdict(())

_ASSETS = Path(__file__).with_name("assets")

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def page(parts: Sequence[PagePart], verdict: Verdict = NO_VERDICT) -> str:
    """The HTML for these ranks. For a verdict with no memory, the page says that no checks were run."""
    parts = sorted(parts, key=lambda part: part.rank)
    common = {
        "name": parts[0].name,
        "findings": verdict.findings,
        "memory": memory_figures(verdict.memory),
        "fit": fit_figures(verdict),
        "isTimed": parts[0].is_timed,
        "notChecked": verdict.not_checked,
        "looks": {kind.name: {"name": kind.value, **look._asdict()} for kind, look in theme.LOOKS.items()},
        "fonts": {style: font._asdict() for style, font in theme.LINE_FONTS.items()},
        "family": theme.FONTS,
    }
    later = [part.generation or part for part in parts] if any(part.generation for part in parts) else []
    data = {
        "common": pack(common),
        "ranks": [{"digest": part.digest, "own": part.own} for part in parts],
        "generation": [{"digest": part.digest, "own": part.own} for part in later],
        "structures": {part.digest: str(part.structure) for part in (*parts, *later)},
    }
    script = "\n" + "\n".join(_bundle("main.js", {}).values())
    return Template(_asset("page.html")).substitute(
        title=escape(parts[0].name),
        version=__version__,
        style=_asset("page.css") + _asset("sidebar.css"),
        data=json.dumps(data),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write_page(folder: Path, parts: Sequence[PagePart], verdict: Verdict = NO_VERDICT, as_draft: bool = False) -> Path:
    """Write `index.html`, or `dry_run_index.html` where the folder has an index.html of someone else's."""
    return write_own(folder, "index.html", page(parts, verdict), as_draft)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _bundle(name: str, done: dict[str, str]) -> dict[str, str]:
    """The modules as one script, each after those that it imports. Their top-level names must all differ."""
    if name not in done:
        source = _asset(name)
        for needed in _IMPORT.findall(source):
            _bundle(needed, done)
        done[name] = _EXPORT.sub("", _IMPORT.sub("", source))
    return done
