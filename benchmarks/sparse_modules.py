"""Sparse attention's measurements for fit_kernels.py. They are of whole modules, with the GEMMs and norms."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from trtllm_lens.analysis.timing.curves import Curve, Curves, Factors
from trtllm_lens.analysis.timing.kernels import find_launches
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.graph.modules import is_within
from trtllm_lens.graph.network import Network
from trtllm_lens.ops import OpKind
from trtllm_lens.ops.cost import Work, Workload
from trtllm_lens.ops.cost_kernels import SPARSE_ATTENTION, TOKEN_SELECTION
from trtllm_lens.ops.cost_rules import cost_of
from trtllm_lens.spec.gpus import GPUS, Gpu

_Row = dict[str, Any]
_ROWS = 300  # Drawn from each table.
_CONFIGS = {"zai-org/GLM-5": "zai-org/GLM-5-FP8"}  # Only the rows with GEMMs in block FP8 are read.
_FAMILIES = [f"{phase} {name}" for phase in ("prompt", "generation") for name in (SPARSE_ATTENTION, TOKEN_SELECTION)]


class Module(NamedTuple):
    """A module took `us`. Other curves account for `rest_us`, and its sparse `kernels` for what is left."""

    gpu: Gpu
    step: str
    kernels: list[Work]
    rest_us: float
    us: float


def read_modules(system: Path, gpu: Gpu, others: Sequence[Curve]) -> Iterator[Module]:
    without_sparse = Curves([*others, *(Curve(family, "", "", gpu.sm, Factors()) for family in _FAMILIES)])
    timers: dict[int, StepTimer] = {}
    for path in sorted(system.glob("sparse_attention/trtllm/*/*.parquet")):
        rows = [row for row in pq.read_table(path).to_pylist() if _is_usual(row)]
        for row in random.Random(0).sample(rows, min(len(rows), _ROWS)):
            name = _CONFIGS.get(row["model"], row["model"]).replace("/", "--")
            config = system.parents[2] / "model_configs" / f"{name}_config.json"
            network, layers = _attention(config, row["num_heads"], row["kv_cache_dtype"], row.get("compress_ratio"))
            if id(network) not in timers:
                timers[id(network)] = StepTimer(network, nested=False, curves=without_sparse)
            workload, kernels, rest = _workload(row), [], 0.0
            times = timers[id(network)].layers(gpu, workload)
            for launch in find_launches(network):
                if launch.kind is not OpKind.ALL_REDUCE and (own := layers.intersection(launch.layers)):
                    rest += 1e3 * sum(times[index].ms for index in own)
                    kernels += [work for work in cost_of(launch.call, workload).kernels if work.family in _FAMILIES]
            yield Module(gpu, workload.name, kernels, rest, 1e3 * row["latency"])


def _is_usual(row: _Row) -> bool:
    if row["gemm_type"] != "fp8_block":
        return False
    if "generation" in row["op_name"]:
        return row["step"] >= 256
    return row["isl"] >= 128 and row["batch_size"] <= 8 and row["isl"] * row["batch_size"] <= 32768


def _workload(row: _Row) -> Workload:
    if "generation" in row["op_name"]:
        return Workload.generation(row["batch_size"], row["step"])
    return Workload(prompts=row["batch_size"], input_len=row["isl"], read=row["step"])


@cache
def _attention(path: Path, heads: int, cache_type: str, compression: int | None) -> tuple[Network, set[int]]:
    """A rank with so many heads, and the layers of its first attention module with that compression."""
    config = json.loads(path.read_text())
    config["num_attention_heads"] = max(config["num_attention_heads"], heads)  # Some were measured with more.
    block = config["compress_ratios"].index(compression) if compression else 0
    options = {"model_kwargs": {"num_hidden_layers": block + 1}}
    options["kv_cache_config"] = {"dtype": "fp8" if cache_type == "fp8" else "auto"}
    flags = {"frontend": "transformers", "tp_size": config["num_attention_heads"] // heads, "config": options}
    network = next(iter(serve_request(config, flags, GPUS["B200"]).prepare().build([0]))).network
    module = f"model.layers.{block}.self_attn"
    return network, {index for index, layer in enumerate(network.layers) if is_within(layer.module, module)}
