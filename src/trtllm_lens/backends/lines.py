"""What the command lines of both back ends have in common, to read and to spell."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.files import StrPath
from trtllm_lens.graph.network import DEFINITION
from trtllm_lens.spec.deployment import KV_FRACTION
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.parallelism import Parallelism
from trtllm_lens.spec.validation import Fraction, convert

MODEL_NAMES = ("model_config", "checkpoint_dir")
# These say whose code defines the model.
FRONTEND_FLAGS = ("frontend", "release", "trtllm_source")
BACKENDS = ("pytorch", "tensorrt", "trt", "_autodeploy")
FRONTENDS = ("auto", "embedded", "upstream", DEFINITION)


def layout_flags(layout: Parallelism, ep_flag: str) -> dict[str, int]:
    """A layout as the fewest flags. `ep_flag` is the command's name for the experts' share."""
    others = {"pp_size": layout.pp_size, ep_flag: layout.moe_ep_size}
    return {"tp_size": layout.tp_size, **{name: size for name, size in others.items() if size > 1}}


def command_line(start: Sequence[str], flags: Mapping[str, Any], of_checkpoint: Sequence[str], remark: str = "") -> str:
    """A command as it is typed. What the checkpoint must have, and a `remark`, follow it as a comment."""
    words = list(start)
    for name, value in flags.items():
        if name not in (*of_checkpoint, *FRONTEND_FLAGS, "backend") and value is not None:
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += [f"--{name}", *map(str, values)]
    wanted = [f"{name} {flags[name]}" for name in of_checkpoint if str(flags.get(name)).lower() != "none"]
    remarks = filter(None, [f"with a checkpoint of {', '.join(wanted)}" if wanted else "", remark])
    return "  # ".join(filter(None, [shlex.join(words), ", ".join(remarks)]))


def model_word(source: Any, placeholder: str = "MODEL") -> str:
    """trtllm-serve takes a folder or a hub id. A config that is in no model's folder leaves a word to fill in."""
    if not isinstance(source, str | os.PathLike):
        return placeholder
    if not os.path.isfile(source):
        return os.fspath(source)
    return os.fspath(Path(source).parent) if Path(source).name == "config.json" else placeholder


class NamedModel(NamedTuple):
    """`checkpoint` is the folder of the weights, where one is named."""

    source: Any
    checkpoint: StrPath | None
    notes: tuple[Note, ...] = ()


def name_model(source: Any, flags: Mapping[str, Any]) -> NamedModel:
    """The model, of the three ways to name one: an argument, `--checkpoint_dir` and `--model_config`."""
    checkpoint, config = flags.get("checkpoint_dir"), flags.get("model_config")
    if checkpoint is not None and not os.path.exists(checkpoint):
        raise NotFound(f"--checkpoint_dir {checkpoint}: no such folder. Check the path.")
    if source is not None:
        if config is not None:
            raise InputError("A model is named, and --model_config names another. Give one of them.")
        return NamedModel(source, checkpoint)
    if checkpoint is not None:
        passed_over = Note("model_config", "no-effect", "model_config has no effect: checkpoint_dir wins.")
        return NamedModel(checkpoint, checkpoint, () if config is None else (passed_over,))
    if config is None or config == "":
        raise InputError("No model is given. Add --checkpoint_dir DIR or --model_config FILE.")
    return NamedModel(config, None)


def read_kv_fraction(flags: Mapping[str, Any]) -> float | None:
    fraction: float | None = convert(flags.get(KV_FRACTION), Fraction | None, name=f"--{KV_FRACTION}")
    return fraction


def respelled(word: str, flags: Collection[str]) -> str:
    """A long flag may be typed with dashes or with underscores. This is the word as `flags` spell it."""
    flag, equals, value = word.partition("=")
    if not flag.startswith("--") or flag in flags:
        return word
    return next((known + equals + value for known in flags if known.replace("_", "-") == flag.replace("_", "-")), word)
