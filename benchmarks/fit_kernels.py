"""Fit a curve to each kind of kernel that NVIDIA measured, on each generation of GPUs. It needs pyarrow and SciPy.

FOLDER is `systems/data` of the aiconfigurator-core 0.12.0 package. benchmarks/time_errors.py judges the result.
"""

from __future__ import annotations

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.optimize import least_squares
from sparse_modules import Module, read_modules

from trtllm_lens.analysis.timing import curves
from trtllm_lens.analysis.timing.curves import NVLINK, PCIE, Curve, Factors, ideal_terms, microseconds
from trtllm_lens.analysis.timing.speeds import speed_of
from trtllm_lens.backends.pytorch.releases import MXFP4_PADDING
from trtllm_lens.ops import cost_kernels as kernels
from trtllm_lens.ops.cost import Work, Workload
from trtllm_lens.ops.cost_kernels import ExpertShare, Operands
from trtllm_lens.ops.fields import Attending
from trtllm_lens.spec.gpus import GPUS, Gpu

_Row = dict[str, Any]
# The RTX PRO 6000 that was measured is the Server Edition, which the tables of times call by the plain name.
_SYSTEMS = {
    "a100_sxm": "A100-80GB",
    "l40s": "L40S",
    "h100_sxm": "H100",
    "h200_sxm": "H200",
    "b200_sxm": "B200",
    "gb200": "GB200",
    "b300_sxm": "B300",
    "gb300": "GB300",
    "rtx_pro_6000_server": "RTX-PRO-6000",
}
_VERSIONS = ("1.3.0rc20", "2.29.2", "2.27.3", "1.3.0rc10", "1.0.0", "0.5.14")  # The first that has a table.
_ROWS = 900  # Drawn for each kind of kernel on each GPU.
_USUAL_ERROR = 0.1  # A larger one counts less than its square.
# The operands, and the bytes of a weight with its share of the scales.
_TYPES = {
    "bfloat16": (Operands("float16", 16), 2),
    "fp8": (Operands("fp8", 8), 1),
    "fp8_block": (Operands("fp8", 8, has_blocks=True), 1),
    "nvfp4": (Operands("fp4", 4), 0.5625),
    "w4a16_mxfp4": (Operands("float16", 4), 0.53125),
    "w4a8_mxfp4_mxfp8": (Operands("fp8", 4), 0.53125),
    "int8_wo": (Operands("float16", 8), 1),
    "int4_wo": (Operands("float16", 4), 0.5),
    "sq": (Operands("int8", 8), 1),
}
# TensorRT-LLM's own tables lack its TRTLLM kernels for block FP8. SGLang runs the same ones, through FlashInfer.
_THROUGH_SGLANG = "sglang_flashinfer_trtllm_moe"
_EXPERT_BACKENDS = {"moe_torch_flow_min_latency": "TRTLLM", _THROUGH_SGLANG: "TRTLLM", "deepgemm": "DEEPGEMM"}
_START = Factors(
    flops=1.3,
    idle_flops=0.3,
    scores=0.3,
    streamed=1.15,
    inputs=0.5,
    outputs=0.5,
    scratch=1,
    wire=1.3,
    least=2,
    least_depth=0.5,
    starts=3,
    quantizes=2,
    depth=0.1,
    pieces=0.01,
    hops=0.5,
    ramp=1,
    ramp_megabytes=20,
    ramp_steepness=1,
    overlap=3,
)
_NAMES = Factors.__struct_fields__
_LIMITS = {"ramp_megabytes": (0.2, 500), "ramp_steepness": (0.5, 8), "overlap": (1, 8)}
_LIMITS |= {"streamed": (1, 20), "wire": (0.5, 50), "flops": (0.4, 200)}


class Measured(NamedTuple):
    work: Work
    us: float


def _gemm(row: _Row, gpu: Gpu) -> Work:
    (operands, item), m, n, k = _TYPES[row["gemm_dtype"]], row["m"], row["n"], row["k"]
    sizes = {"weights": n * k * item, "data": 2 * m * k, "result": 2 * m * n}
    return kernels.gemm_work(operands, rows=m, columns=n, depth=k, quantizes=operands.is_narrow, **sizes)


def _expert_backend(row: _Row, gpu: Gpu) -> str:
    source = row["kernel_source"]
    if "mxfp4" in row["moe_dtype"] and source == "moe_torch_flow":
        return "TRITON" if gpu.sm < 100 else "TRTLLM"
    return _EXPERT_BACKENDS.get(source, "CUTLASS")


def _experts(row: _Row, gpu: Gpu) -> Work:
    (operands, item), total, hidden = _TYPES[row["moe_dtype"]], row["num_experts"], row["hidden_size"]
    backend, sizes = _expert_backend(row, gpu), (hidden, row["inter_size"] // row["moe_tp_size"], hidden)
    multiples = MXFP4_PADDING[backend] if "mxfp4" in row["moe_dtype"] else (1, 1, 1)
    taken, width, given = (-(-size // multiple) * multiple for size, multiple in zip(sizes, multiples, strict=True))
    values = width * (2 * taken + given)
    share = ExpertShare(total // row["moe_ep_size"], total, row["topk"], hidden, values, values * item)
    return kernels.experts_work(operands, backend, share, row["num_tokens"])


def _attended(heads: Attending, row: _Row) -> Work:
    batch = row["batch_size"]
    workload = Workload.generation(batch, row["step"]) if row["step"] else Workload.context(batch, row["isl"])
    return kernels.attention_work(heads, workload)[0]


def _attention(row: _Row, gpu: Gpu) -> Work:
    size, bits = row["head_dim"], 8 if row["kv_cache_dtype"] == "fp8" else 16
    entry = 2 * row["num_key_value_heads"] * size * bits / 8
    window = row.get("window_size", 0)
    return _attended(Attending(row["num_heads"], size, size, entry, window=window, cache_bits=bits), row)


def _latent_attention(row: _Row, gpu: Gpu) -> Work:
    """With DeepSeek-V3's sizes."""
    bits = 8 if row["kv_cache_dtype"] == "fp8" else 16
    return _attended(Attending(row["num_heads"], 192, 128, 576 * bits / 8, 1088, cache_bits=bits), row)


def _recurrence(row: _Row, gpu: Gpu) -> Work:
    if is_delta_rule := "num_v_heads" in row:
        values, keys, size = row["num_v_heads"] * row["head_v_dim"], row["num_k_heads"], row["head_k_dim"]
    else:
        values, keys, size = row["nheads"] * row["head_dim"], row["n_groups"], row["d_state"]
    batch = row["batch_size"]
    workload = Workload.context(batch, row["seq_len"]) if row["phase"] == "context" else Workload.generation(batch, 1)
    return kernels.recurrence_work(is_delta_rule, 2 * values * size, 4 * (values + keys * size), workload)[0]


def _collective(kind: str, ranks: int, payload: float, gpu: Gpu) -> Work:
    work = kernels.collective_work(kind, ranks, payload * (ranks - 1) / ranks)
    return work._replace(format=NVLINK if speed_of(gpu).nvlink else PCIE)


def _all_to_all(row: _Row, gpu: Gpu) -> Work:
    item = _TYPES[row["moe_dtype"]][1] if row["op_name"] == "alltoall_dispatch" else 2
    copies = row["num_tokens"] * min(row["topk"], row["moe_ep_size"])
    return _collective(kernels.ALL_TO_ALL, row["moe_ep_size"], copies * row["hidden_size"] * item, gpu)


class Source(NamedTuple):
    """A table, the rows of it that a served model might run, and the columns that tell its kinds of kernel apart."""

    table: str
    work: Callable[[_Row, Gpu], Work]
    usual: pc.Expression
    kinds: tuple[str, ...] = ()
    makers: tuple[str, ...] = ("trtllm", "nccl")


def _within(column: str, least: float, most: float) -> pc.Expression:
    return (pc.field(column) >= least) & (pc.field(column) <= most)


def _among(column: str, *values: Any) -> pc.Expression:
    return pc.field(column).isin(values)


_ROUND_ROWS = _among("m", *(2**power for power in range(15)), 48, 96, 160, 192, 384, 768)
_GROUPED = _within("head_dim", 64, 256) & _within("num_key_value_heads", 1, 16) & _within("num_heads", 4, 128)
_GROUPED &= pc.field("num_heads") >= pc.field("num_key_value_heads") * 2
_PROMPTS = (
    _within("isl", 128, 32768) & (pc.field("isl") * pc.field("batch_size") <= 32768) & _within("batch_size", 1, 8)
)
_CACHES = _within("step", 255, 65535)
_RECURRENT = (pc.field("phase") == "generation") | (_within("seq_len", 128, 16384) & _within("num_tokens", 1, 32768))
_ROUTED = _among("distribution", "power_law_1.01") & _within("topk", 2, 10) & _within("num_tokens", 1, 16384)
_ROUTED &= _within("moe_tp_size", 1, 8) & ((pc.field("moe_tp_size") == 1) | _within("moe_ep_size", 1, 2))
_ROUTED &= _within("moe_ep_size", 1, 32) & (pc.field("moe_ep_size") <= pc.field("num_experts"))
_CACHE_TYPE = ("kv_cache_dtype",)
_SOURCES = (
    Source("gemm", _gemm, _ROUND_ROWS & _within("n", 1024, 65536) & _within("k", 512, 16384), ("gemm_dtype",)),
    Source(
        "moe", _experts, _ROUTED & ~_among("kernel_source", "moe_torch_flow_nongated"), ("moe_dtype", "kernel_source")
    ),
    Source(
        "moe",
        _experts,
        _ROUTED & _among("kernel_source", _THROUGH_SGLANG) & _among("moe_dtype", "fp8_block"),
        makers=("sglang",),
    ),
    # With an FP8 cache, TensorRT-LLM attends to a prompt in FP8 too.
    Source(
        "context_attention",
        _attention,
        _GROUPED & _PROMPTS & (pc.field("attn_dtype") == pc.field("kv_cache_dtype")),
        (*_CACHE_TYPE, "head_dim"),
    ),
    Source("generation_attention", _attention, _GROUPED & _CACHES, (*_CACHE_TYPE, "head_dim")),
    Source("context_mla", _latent_attention, _PROMPTS & _within("num_heads", 8, 128), _CACHE_TYPE),
    Source("generation_mla", _latent_attention, _CACHES & _within("num_heads", 8, 128), _CACHE_TYPE),
    Source("mamba2", _recurrence, _RECURRENT, ("phase",)),
    Source(
        "gdn",
        _recurrence,
        _RECURRENT & _among("kernel_source", "chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"),
        ("phase",),
    ),
    Source(
        "scale_matrix",
        lambda row, gpu: kernels.elementwise_work(3 * row["m"] * row["k"]),
        _ROUND_ROWS & _within("k", 1024, 16384),
    ),
    Source(
        "custom_allreduce",
        lambda row, gpu: _collective(kernels.ALL_REDUCE, row["num_gpus"], 4 * row["message_size"], gpu),
        _within("message_size", 2**11, 2**28),
    ),
    Source(
        "nccl",
        lambda row, gpu: _collective(kernels.GATHER_OR_SCATTER, row["num_gpus"], 2 * row["message_size"], gpu),
        _among("op_name", "all_gather", "reduce_scatter")
        & _among("nccl_dtype", "half")
        & _within("message_size", 2**13, 2**29),
    ),
    Source(
        "trtllm_alltoall",
        _all_to_all,
        _among("op_name", "alltoall_dispatch", "alltoall_combine")
        & _among("kernel_source", "NVLinkOneSided")
        & _within("num_tokens", 1, 16384),
    ),
)


def _table(system: Path, name: str, makers: Sequence[str] = ("trtllm",)) -> Path | None:
    found = {path.parent.name: path for path in system.glob(f"*/*/*/{name}_perf.parquet")}
    ours = {version: path for version, path in found.items() if path.parents[1].name in makers}
    return next((ours[version] for version in _VERSIONS if version in ours), None)


def read_kernels(system: Path, gpu: Gpu) -> Iterator[Measured]:
    for source in _SOURCES:
        if path := _table(system, source.table, source.makers):
            table = pq.read_table(path).filter(source.usual)
            kinds = defaultdict(list)
            for index, *kind in zip(range(len(table)), *(table[x].to_pylist() for x in source.kinds), strict=True):
                kinds[tuple(kind)].append(index)
            for indices in kinds.values():
                rows = table.take(random.Random(0).sample(indices, min(len(indices), _ROWS))).to_pylist()
                yield from (Measured(source.work(row, gpu), 1e3 * row["latency"]) for row in rows)
    yield from _fp8_gemms_alone(system, gpu)


def _fp8_gemms_alone(system: Path, gpu: Gpu) -> Iterator[Measured]:
    """The FP8 GEMMs were measured with the kernels that find a scale and apply it, which also have tables."""
    paths = [_table(system, name) for name in ("gemm", "computescale", "scale_matrix")]
    if None in paths:
        return
    before: dict[tuple[int, int], float] = defaultdict(float)
    for path in paths[1:]:
        for row in pq.read_table(path).to_pylist():
            before[row["m"], row["k"]] += row["latency"]
    rows = pq.read_table(paths[0]).filter(_SOURCES[0].usual & _among("gemm_dtype", "fp8")).to_pylist()
    for row in random.Random(1).sample(rows, _ROWS // 2):
        if (ms := row["latency"] - before[row["m"], row["k"]]) > 0:
            yield Measured(_gemm(row, gpu)._replace(quantizes=0, scratch=0), 1e3 * ms)


def tabulate(folder: Path) -> dict[tuple[str, str, str], dict[Gpu, np.ndarray]]:
    """For each kind of kernel and GPU, a column for each measurement: its terms, and then its microseconds."""
    columns: dict[tuple[str, str, str], dict[Gpu, list[tuple[float, ...]]]] = defaultdict(lambda: defaultdict(list))
    for system, name in _SYSTEMS.items():
        gpu = GPUS[name]
        speed = speed_of(gpu)
        for work, us in read_kernels(folder / system, gpu):
            # A benchmark that repeats one kernel may find its weights in the L2 cache. A model's step does not.
            if us > work.streamed / (speed.memory * 1e3):
                columns[work[:3]][gpu].append((*ideal_terms(work, gpu, speed.nvlink or speed.pcie), us))
    return {kind: {gpu: np.array(rows).T for gpu, rows in by_gpu.items()} for kind, by_gpu in columns.items()}


def fit(tables: Sequence[np.ndarray], us: np.ndarray, rest: np.ndarray | float = 0) -> list[Factors]:
    """A curve for each table of terms, so that their times and the `rest` add up to the measured `us`.

    It is least squares on the logarithms of the times. A term that no row has keeps a factor of 0.
    """
    used = np.array([np.append(terms[:-1].any(axis=1), [True] * 3) for terms in tables])
    start = np.array(msgspec.structs.astuple(_START), dtype=float) * used
    # Where every kernel quantizes, that cannot be told from the launch, and is taken to be one more.
    used[:, _NAMES.index("quantizes")] &= [not terms[_NAMES.index("quantizes")].all() for terms in tables]
    limits = np.array([[_LIMITS.get(name, (0, np.inf)) for name in _NAMES]] * len(tables))[used].T

    def factors(point: np.ndarray) -> np.ndarray:
        values = start.copy()
        values[used] = point
        return values

    def errors(point: np.ndarray) -> np.ndarray:
        times = rest + sum(map(_times, tables, factors(point)))
        return np.append(np.log(times / us), 0.02 * np.log((point / start[used] + 1) / 2))

    # A kernel's fixed time may be added to its work, or hidden by it. Each is a valley of its own.
    hidden = start.copy()
    hidden[:, _NAMES.index("least")] = np.quantile(us, 0.05)
    hidden[:, _NAMES.index("ramp_megabytes")] *= 4
    hidden[:, _NAMES.index("ramp_steepness")] *= 3
    options = {"loss": "soft_l1", "f_scale": _USUAL_ERROR, "ftol": 1e-4, "max_nfev": 40, "x_scale": start[used]}
    fits = [least_squares(errors, point[used], bounds=limits, **options) for point in (start, hidden)]
    found = min(fits, key=lambda result: result.cost)
    return [Factors(*(float(f"{x:.3g}") if x > 1e-4 else 0 for x in values)) for values in factors(found.x)]


def _times(terms: np.ndarray, factors: Sequence[float]) -> np.ndarray:
    return microseconds(terms, np.array(factors)[:, None]).sum(axis=0)


def fit_generation(tables: dict[tuple[str, str, str], dict[Gpu, np.ndarray]], gpus: Sequence[Gpu]) -> Iterator[Curve]:
    for kind, by_gpu in sorted(tables.items()):
        if found := [by_gpu[gpu] for gpu in gpus if gpu in by_gpu]:
            table = np.hstack(found)
            yield Curve(*kind, gpus[0].sm, fit([table[:-1]], table[-1])[0])


def fit_modules(title: str, modules: Sequence[Module]) -> Iterator[Curve]:
    """The curves of kernels that were measured only together, on one generation. It prints their error."""
    kinds = sorted({work[:3] for module in modules for work in module.kernels})
    tables = []
    for kind in kinds:
        absent = Work(*kind, starts=0)
        works = [next((work for work in module.kernels if work[:3] == kind), absent) for module in modules]
        tables.append(np.array([ideal_terms(work, x.gpu) for work, x in zip(works, modules, strict=True)]).T)
    us, rest = np.array([(module.us, module.rest_us) for module in modules]).T
    found = fit(tables, us, rest)
    errors = abs((rest + sum(map(_times, tables, map(msgspec.structs.astuple, found)))) / us - 1)
    print(f"{title}: {np.median(errors):.0%}, and nine in ten of {len(us)} within {np.quantile(errors, 0.9):.0%}")
    return (Curve(*kind, modules[0].gpu.sm, factors) for kind, factors in zip(kinds, found, strict=True))


def write(path: Path, found: Sequence[Curve]) -> None:
    lines = [msgspec.json.encode(curve) for curve in sorted(found, key=lambda x: msgspec.structs.astuple(x)[:4])]
    path.write_bytes(b"[\n" + b",\n".join(lines) + b"\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--left_out", type=Path, metavar="DIR", help="Write the dense curves without each GPU there.")
    args = parser.parse_args()

    tables, gpus = tabulate(args.folder), [GPUS[name] for name in _SYSTEMS.values()]
    generations = {gpu.sm: [other for other in gpus if other.sm == gpu.sm] for gpu in gpus}
    found = [curve for alike in generations.values() for curve in fit_generation(tables, alike)]
    print("The median error of each kind of kernel, on the rows that it was fitted to:")
    for kind, by_gpu in sorted(tables.items()):
        words = []
        for gpu, table in by_gpu.items():
            factors = next(x.factors for x in found if msgspec.structs.astuple(x)[:4] == (*kind, gpu.sm))
            times = _times(table[:-1], msgspec.structs.astuple(factors))
            words.append(f"{gpu.name} {np.median(abs(times / table[-1] - 1)):.0%}")
        print(f"{' '.join(filter(None, kind))}: {', '.join(words)}")
    modules = defaultdict(list)
    for system, name in _SYSTEMS.items():
        for module in read_modules(args.folder / system, GPUS[name], found):
            modules[f"{module.step} module with sparse attention, SM {module.gpu.sm}"].append(module)
    sparse = [curve for title, alike in sorted(modules.items()) for curve in fit_modules(title, alike)]
    write(Path(curves.__file__).with_name(curves.FILE), found + sparse)
    for gpu in gpus if args.left_out else ():
        others = [other for other in generations[gpu.sm] if other != gpu]
        kept = [curve for curve in found if curve.sm != gpu.sm]
        args.left_out.mkdir(parents=True, exist_ok=True)
        write(args.left_out / f"{gpu.name}.json", [*kept, *fit_generation(tables, others)])


if __name__ == "__main__":
    main()
