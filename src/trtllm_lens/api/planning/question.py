"""What is asked of `plan`, checked."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from trtllm_lens.analysis.timing.usage import read_acceptance_length, read_count
from trtllm_lens.backends.tensorrt.config.conversion import NO_QUANTIZATION
from trtllm_lens.errors import InputError
from trtllm_lens.spec.gpus import Gpu, find_gpu
from trtllm_lens.spec.validation import MAX_WORLD_SIZE

OPTIONS_DIR = "plan_options"
_Item = TypeVar("_Item")
_UNQUANTIZED = ("BF16", "BFLOAT16", "FP16", "FLOAT16", "NONE")


@dataclass(frozen=True)
class Question:
    """An empty list of sizes is left to the search. An algorithm of None is the checkpoint's own."""

    input_len: int
    output_len: int
    concurrencies: tuple[int, ...]
    gpus: tuple[Gpu, ...]
    tp_sizes: tuple[int, ...]
    pp_sizes: tuple[int, ...]
    ep_sizes: tuple[int, ...]
    quant_algos: tuple[str | None, ...]
    ttft_ms: float | None
    tpot_ms: float | None
    prices: Mapping[str, float]
    acceptance_length: float | None
    disaggregated: bool
    options_dir: Path

    @property
    def length(self) -> int:
        return self.input_len + self.output_len


def read_question(given: Mapping[str, Any]) -> Question:
    """`given` are the flags by name. A list may be one value, a sequence, or text with commas."""

    def sizes(name: str, most: int = MAX_WORLD_SIZE) -> tuple[int, ...]:
        return _listed(given[name], lambda word: read_count(name, word, most))

    for name in ("input_len", "output_len", "concurrency", "gpu"):
        if not _listed(given[name], str):
            raise InputError(f"--{name} is not given. A plan needs --input_len, --output_len, --concurrency and --gpu.")
    gpus = _listed(given["gpu"], lambda word: find_gpu(str(word)))
    return Question(
        input_len=read_count("input_len", given["input_len"]),
        output_len=read_count("output_len", given["output_len"]),
        concurrencies=sizes("concurrency", 2**20),
        gpus=gpus,
        tp_sizes=sizes("tp_size"),
        pp_sizes=sizes("pp_size"),
        ep_sizes=sizes("ep_size"),
        quant_algos=_listed(given["quant_algo"], _algorithm) or (None,),
        ttft_ms=None if given["ttft_ms"] is None else _amount("--ttft_ms", given["ttft_ms"]),
        tpot_ms=None if given["tpot_ms"] is None else _amount("--tpot_ms", given["tpot_ms"]),
        prices=_prices(given["price"], gpus),
        acceptance_length=read_acceptance_length(given["acceptance_length"]),
        disaggregated=bool(given["disaggregated"]),
        options_dir=Path(given["options_dir"] or OPTIONS_DIR),
    )


def _listed(value: Any, read: Callable[[Any], _Item]) -> tuple[_Item, ...]:
    values = [] if value is None else value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    words = [word for entry in values for word in (re.split(r"\s*,\s*", entry) if isinstance(entry, str) else [entry])]
    return tuple(dict.fromkeys(read(word) for word in words if word != ""))


def _algorithm(word: Any) -> str | None:
    if word is None:
        return None
    return NO_QUANTIZATION if str(word).upper() in _UNQUANTIZED else str(word).upper()


def _amount(label: str, value: Any) -> float:
    try:
        number = float(str(value).lstrip("$"))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{label} is {str(value)[:40]}. Use a number above 0.")
    return number


def _prices(given: Any, gpus: tuple[Gpu, ...]) -> dict[str, float]:
    entries = [f"{name}={price}" for name, price in given.items()] if isinstance(given, Mapping) else given
    prices = {}
    for entry in _listed(entries, str):
        name, equals, dollars = entry.rpartition("=")
        if not equals:
            raise InputError(f"--price {entry[:40]} names no GPU. Write it as H100=2.50, in dollars an hour.")
        if (gpu := find_gpu(name)) not in gpus:
            raise InputError(f"--price names {gpu.name}, which --gpu does not. Add it there, or remove its price.")
        prices[gpu.name] = _amount(f"--price of {gpu.name}", dollars)
    return prices
