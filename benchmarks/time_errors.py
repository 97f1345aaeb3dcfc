"""Hold the estimates of time against measurements on GPUs, and print their errors. docs/validation.md has the results.

FOLDER holds models/, layer-times.csv, decode-times.csv and timings.csv. The targets are median errors under 10% for
each table, under 15% for each kind of layer, and under 20% at full load. Nine layers in ten are to be within 30%.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.timing.calibration import Accuracy, Constants, Error, calibration
from trtllm_lens.analysis.timing.curves import Curve, Curves
from trtllm_lens.analysis.timing.serving import Server, users_in_cache
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.graph.modules import leaf
from trtllm_lens.graph.network import Network
from trtllm_lens.ops.cost import Workload
from trtllm_lens.results import Review
from trtllm_lens.spec.gpus import GPUS, Gpu

_Row = dict[str, str]
_BLOCKS = 4  # Enough for a layer's time. DeepSeek's first block with experts is its fourth.
_GRAPHS = {"enable_padding": True, "batch_sizes": [1, 2, 4, 8, 16, 32, 64, 128, 256, 384, 512, 1024, 2048, 4096, 8192]}
_ALL_GRAPHS = {"batch_sizes": list(range(1, 1025))}
# For each heading of perf-overview.md, the model that stands in on Hopper and on Blackwell, and its algorithm.
_FULL_LOAD_MODELS = {
    "Deepseek R1": (("deepseek-ai--DeepSeek-R1", ""), ("nvidia--DeepSeek-V3.1-NVFP4", "")),
    "GPT-OSS 120B": (("openai--gpt-oss-120b", ""),) * 2,
    "GPT-OSS 20B": (("openai--gpt-oss-20b", ""),) * 2,
    "LLaMA v3.3 70B": (("nvidia--Llama-3.1-70B-Instruct-FP8", ""), ("meta-llama--Meta-Llama-3.1-70B", "NVFP4")),
    "Qwen3 235B": (("Qwen--Qwen3-235B-A22B", "FP8"), ("nvidia--Qwen3-235B-A22B-NVFP4", "")),
    "Qwen3 30B": (("Qwen--Qwen3-30B-A3B", "NVFP4"),) * 2,
}
_REQUESTS = {(1024, 8192): 1500, (8192, 1024): 1500, (32768, 1024): 1000, (1024, 32768): 1000}  # Or else 3,000.


@dataclass(frozen=True)
class Run:
    """A measurement of a whole deployment. `measured` has its times in ms, or its tokens a second for each GPU."""

    model: str
    gpu: Gpu
    group: str
    stages: list[StepTimer]
    fit: int | None
    load: tuple[int, int, int]
    measured: tuple[float, ...]

    def server(self, constants: Constants) -> Server:
        return Server(self.stages, self.gpu, self.fit, constants)


class Tables:
    """The measurements in a folder. `left_out` holds the curves that fit_kernels.py fitted without each GPU."""

    def __init__(self, folder: Path, left_out: Path | None = None) -> None:
        self.folder, self.left_out = folder, left_out
        self._deployments: dict[str, tuple[list[StepTimer], list[Review]]] = {}

    def rows(self, name: str) -> list[_Row]:
        return list(csv.DictReader((self.folder / name).read_text().splitlines()))

    def layer_ratios(self) -> np.ndarray:
        """Each layer's estimate over its measured time."""
        ratios = []
        for row in self.rows("layer-times.csv"):
            options = {"moe_config": {"backend": row["moe_backend"]}} if row["moe_backend"] else {}
            config = json.loads((self.folder / "models" / row["model"] / "config.json").read_text())
            options["model_kwargs"] = {"num_hidden_layers": _BLOCKS if "first_k_dense_replace" in config else 1}
            timer = self._deploy(row["model"], row["gpu"], _flags(row) | {"config": options})[0][0]
            tokens, past = int(row["tokens"]), int(row["past"])
            workload = Workload.context(1, tokens) if row["step"] == "context" else Workload.generation(tokens, past)
            times = timer.modules(GPUS[row["gpu"]], workload)
            ms = next(time.ms for path, time in times.items() if leaf(path) == row["module"])
            ratios.append(1e3 * ms / float(row["us"]))
        return np.array(ratios)

    def served_runs(self) -> list[Run]:
        runs = []
        for row in self.rows("timings.csv"):
            flags = _flags(row) | _assumed(row)
            group = f"{row['model'].partition('--')[2]}, {row['gpu']} {row['quant_algo']}"
            runs.append(self._run(row, flags, group, (float(row["ttft_ms"]), float(row["tpot_ms"]))))
        return runs

    def decode_runs(self) -> list[Run]:
        runs = []
        for row in self.rows("decode-times.csv"):
            group = f"{row['model'].partition('--')[2]}, {row['gpu']}, attention DP {row['attention_dp']}"
            runs.append(self._run(row, _flags(row) | _assumed(row), group, (float(row["tpot_ms"]),)))
        return runs

    def full_load_runs(self, page: Path) -> Iterator[Run]:
        """With the options that the page gives. The cache is FP8, but for gpt-oss on Hopper, and takes 95%."""
        for heading, column, lengths, measured in _full_load_cells(page.read_text()):
            models = next((models for name, models in _FULL_LOAD_MODELS.items() if heading.startswith(name)), None)
            if models is None:
                continue
            gpu = "RTX-PRO-6000" if "RTX" in heading else column.partition("<")[0]
            is_hopper, is_gpt_oss = GPUS[gpu].sm < 100, heading.startswith("GPT")
            model, algo = models[not is_hopper]
            sizes = {name: int(size) for name, size in re.findall(r"(DEP|TP|PP)(\d+)", column)}
            options = {"cuda_graph_config": _GRAPHS, "enable_attention_dp": "DEP" in sizes}
            options["kv_cache_config"] = {"dtype": "auto" if is_gpt_oss and is_hopper else "fp8"}
            options["moe_config"] = {"backend": "TRITON" if is_gpt_oss and is_hopper else "CUTLASS"}
            flags = {
                "tp_size": sizes.get("DEP") or sizes["TP"],
                "pp_size": sizes.get("PP"),
                "ep_size": sizes.get("DEP"),
            }
            flags |= {"quant_algo": algo or None, "enable_chunked_prefill": True, "max_seq_len": 34000}
            flags |= {"kv_cache_free_gpu_memory_fraction": 0.95, "config": options}
            row = {"model": model, "gpu": gpu, "input_len": lengths[0], "output_len": lengths[1]}
            row["concurrency"] = _REQUESTS.get(lengths, 3000)
            yield self._run(row, flags, f"{heading.partition(' - ')[0]}, {gpu}", (measured,))

    def _run(self, row: dict[str, Any], flags: dict[str, Any], group: str, measured: tuple[float, ...]) -> Run:
        (stages, reviews), gpu = self._deploy(row["model"], row["gpu"], flags), GPUS[row["gpu"]]
        load = int(row["input_len"]), int(row["output_len"]), int(row["concurrency"])
        fit = users_in_cache([x.memory for x in reviews], reviews[0].deployment, gpu, load[0] + load[1])
        return Run(row["model"], gpu, group, stages, fit, load, measured)

    def _deploy(self, model: str, gpu: str, flags: dict[str, Any]) -> tuple[list[StepTimer], list[Review]]:
        key = json.dumps([model, gpu, flags])
        if key not in self._deployments:
            networks = _networks(self.folder / "models" / model, GPUS[gpu], flags)
            curves = _read_curves(self.left_out / f"{gpu}.json") if self.left_out else None
            self._deployments[key] = [StepTimer(x, curves=curves) for x in networks], [review(x) for x in networks]
        return self._deployments[key]


def _networks(model: Path, gpu: Gpu, flags: dict[str, Any]) -> list[Network]:
    """The first rank of each pipeline stage, from the model's definition."""
    given = {name: value for name, value in flags.items() if value}
    prepared = serve_request(model, {"frontend": "transformers", **given}, gpu).prepare()
    return [built.network for built in prepared.build(range(0, prepared.world_size, flags["tp_size"]))]


@cache
def _read_curves(path: Path) -> Curves:
    return Curves(msgspec.json.decode(path.read_bytes(), type=list[Curve]))


def _flags(row: _Row) -> dict[str, Any]:
    ep_size = int(row["ep_size"] or 1)
    return {
        "tp_size": int(row["tp_size"]),
        "ep_size": ep_size if ep_size > 1 else 0,
        "quant_algo": row.get("quant_algo"),
    }


def _assumed(row: _Row) -> dict[str, Any]:
    """What the runs did not record, as published recipes for these models have it.

    A CUDA graph holds every batch. The cache is FP8 for DeepSeek and where an algorithm is named. On Blackwell,
    DeepSeek's experts are TRTLLM's, but with attention DP those of DEEPGEMM for FP8 and of CUTLASS for NVFP4.
    """
    is_dealt, is_deepseek = row.get("attention_dp") == "True", "DeepSeek" in row["model"]
    options: dict[str, Any] = {"cuda_graph_config": _ALL_GRAPHS, "enable_attention_dp": is_dealt}
    if is_deepseek or row.get("quant_algo"):
        options["kv_cache_config"] = {"dtype": "fp8"}
    if is_deepseek and GPUS[row["gpu"]].sm >= 100:
        dealt = "CUTLASS" if "NVFP4" in row["model"] else "DEEPGEMM"
        options["moe_config"] = {"backend": dealt if is_dealt else "TRTLLM"}
    return {"max_batch_size": 1024, "max_seq_len": 9216, "max_num_tokens": 8448, "config": options}


def _full_load_cells(page: str) -> Iterator[tuple[str, str, tuple[int, int], float]]:
    heading, columns = "", []
    for line in page.splitlines():
        first, *cells = [cell.strip() for cell in line.strip("|").split("|")]
        if line.startswith("# "):
            heading = line[2:]
        elif first.startswith("Sequence Length"):
            columns = cells
        elif cells and (lengths := re.fullmatch(r"(\d+)/(\d+)", first)):
            for column, cell in zip(columns, cells, strict=True):
                if cell:
                    yield heading, column, (int(lengths[1]), int(lengths[2])), float(cell.replace(",", ""))


def served_ratios(runs: Sequence[Run], constants: Constants) -> np.ndarray:
    """Each run's estimates over its measured times, to the first token and for each later one."""
    times = [run.server(constants).serve(*run.load) for run in runs]
    return np.array([(time.ttft_ms, time.tpot_ms) for time in times]).reshape(-1, 2) / [run.measured for run in runs]


def decode_ratios(runs: Sequence[Run], constants: Constants) -> np.ndarray:
    """The runs held all their users, whatever the estimate of their cache."""
    ratios = []
    for run in runs:
        server, (input_len, output_len, users) = run.server(constants), run.load
        ratios.append(server.step(server.generating(server.batch(users), input_len + output_len // 2)).ms)
    return np.array(ratios) / [run.measured[0] for run in runs]


def full_load_ratios(runs: Sequence[Run], constants: Constants) -> np.ndarray:
    rates = [run.server(constants).serve(*run.load).tokens_per_second for run in runs]
    return np.array(rates) / [run.measured[0] * run.stages[0].layout.world_size for run in runs]


def median_error(ratios: np.ndarray) -> float:
    return float(np.median(abs(ratios - 1)))


def measure_accuracy(tables: Tables, constants: Constants) -> Accuracy:
    """The errors that the commands quote."""

    def error(ratios: np.ndarray, name: str) -> Error:
        gpus = tuple(sorted({row["gpu"] for row in tables.rows(name)}))
        return Error(round(median_error(ratios), 3), len(ratios), gpus)

    ttft, tpot = served_ratios(tables.served_runs(), constants).T
    return Accuracy(
        layer=error(tables.layer_ratios(), "layer-times.csv"),
        generation_step=error(decode_ratios(tables.decode_runs(), constants), "decode-times.csv"),
        tpot=error(tpot, "timings.csv"),
        ttft=error(ttft, "timings.csv"),
    )


def print_errors(title: str, ratios: np.ndarray, groups: Sequence[str]) -> None:
    print(f"\n{title:<56}rows  median error  9 in 10  median ratio")
    names = np.array(groups)
    for name, found in [*((name, ratios[names == name]) for name in sorted(set(groups))), ("All", ratios)]:
        most = np.quantile(abs(found - 1), 0.9)
        print(f"  {name:<54}{len(found):4}{median_error(found):14.1%}{most:9.1%}{np.median(found):14.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--left_out", type=Path, metavar="DIR", help="Time each GPU by the curves fitted without it.")
    parser.add_argument("--full_load", type=Path, metavar="FILE", help="TensorRT-LLM's perf-overview.md.")
    args = parser.parse_args()

    tables, constants = Tables(args.folder, args.left_out), calibration().constants
    layers, rows = tables.layer_ratios(), tables.rows("layer-times.csv")
    print_errors("A layer, by kind", layers, [row["kind"] for row in rows])
    print_errors("A layer, by GPU", layers, [row["gpu"] for row in rows])
    runs = tables.decode_runs()
    print_errors("A generation step", decode_ratios(runs, constants), [run.group for run in runs])
    runs = tables.served_runs()
    for title, ratios in zip(("The first token", "Each later token"), served_ratios(runs, constants).T, strict=True):
        print_errors(title, ratios, [run.group for run in runs])
    if args.full_load:
        runs = list(tables.full_load_runs(args.full_load))
        print_errors("Throughput at full load", full_load_ratios(runs, constants), [run.group for run in runs])


if __name__ == "__main__":
    main()
