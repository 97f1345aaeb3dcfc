"""Every speed target in one run, against an earlier checkout where the target names one.

The two sides of a ratio take turns, so that both meet the same load. Where the machine is busy, read the CPU times.
A part that lacks its input says so and is left out.
"""

from __future__ import annotations

import argparse
import compileall
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from measure import LLAMA_70B, ROOT, dry_run, lens, once, report, typical

LLAMA_405B = {
    "architecture": "LlamaForCausalLM",
    "dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_hidden_layers": 126,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "hidden_act": "silu",
    "position_embedding_type": "rope_gpt_neox",
    "max_position_embeddings": 131072,
    "rotary_base": 500000.0,
    "rotary_scaling": {"rope_type": "llama3", "factor": 8.0},
}
IMPORT_DEEPSEEK = [sys.executable, "-c", "import torch, transformers; transformers.DeepseekV3ForCausalLM"]


class Side(NamedTuple):
    title: str
    words: Sequence[str]
    environment: Mapping[str, str]


def environment(source: Path) -> dict[str, str]:
    """One in which the package is imported from this folder, already compiled, as an installed package is."""
    if not (source / "trtllm_lens").is_dir():
        sys.exit(f"{source} has no trtllm_lens folder. Name a checkout's src folder.")
    compileall.compile_dir(source / "trtllm_lens", quiet=1)
    return {**os.environ, "PYTHONPATH": str(source.resolve())}


def compare(first: Side, second: Side, runs: int, target: str) -> None:
    turns = [[once(side.words, side.environment) for side in (first, second)] for _ in range(runs)]
    before, after = map(typical, zip(*turns, strict=True))
    report(first.title, before)
    wall, memory, cpu = (
        new / old for new, old in zip(dataclasses.astuple(after), dataclasses.astuple(before), strict=True)
    )
    report(second.title, after, f"{wall:.2f}× the time, {cpu:.2f}× the CPU, {memory:.2f}× the memory ({target})")


class Benchmark:
    """Each public method is a part."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.other = environment(args.other)
        self.this = environment(ROOT / "src") | {"TRTLLM_LENS_CACHE": str(scratch / "cache")}
        self.slow_runs = -(-args.runs // 3)

    def embedded(self) -> None:
        self._against_other("Llama-2-70B TP8", dry_run(LLAMA_70B, "--release", "1.2"), self.args.runs)

    def upstream(self) -> None:
        if not self.args.tensorrt_source:
            print("Left out: the 70B on TensorRT-LLM's own code. Add --tensorrt-source.")
            return
        words = dry_run(LLAMA_70B, "--trtllm-source", self.args.tensorrt_source.resolve())
        self._against_other("Llama-2-70B TP8, upstream's code", words, self.slow_runs)

    def ranks(self) -> None:
        config = self.scratch / "405b.json"
        config.write_text(json.dumps(LLAMA_405B))
        words = dry_run(config, "--max_seq_len", 8192)
        few = Side("Llama-3.1-405B TP8", [*words, "--tp_size", "8"], self.this)
        many = Side("  TP64 × PP7, 448 ranks", [*words, "--tp_size", "64", "--pp_size", "7"], self.this)
        compare(few, many, self.args.runs, "target: under 3")

    def cache(self) -> None:
        model = self.args.shared.resolve() / "models" / "deepseek-ai--DeepSeek-V3"
        if not model.is_dir():
            print(f"Left out: a second question. There is no {model}.")
            return
        first = lens(
            "check", model, "--backend", "pytorch", "--frontend", "transformers", "--tp_size", 8, "--gpu", "H200"
        )
        second = [*first, "--tp_size", "16", "--ep_size", "16"]
        # No entry is found under a switch that is new each time, so each of these runs records and writes one.
        cold = ["sh", "-c", 'TRANSFORMERS_TURN=$$ exec "$@"', "sh", *first]
        sides = Side("A first check of DeepSeek-V3, before", first, self.other), Side("  now", cold, self.this)
        compare(*sides, self.slow_runs, "target: 1")
        once(first, self.this)
        imports = Side("Importing PyTorch and that model", IMPORT_DEEPSEEK, self.this)
        compare(imports, Side("  a second check, at TP16 and EP16", second, self.this), self.slow_runs, "target: 0.4")
        kept, anew = (self._output([*second, "--json", *more]) for more in ([], ["--no_cache"]))
        print(f"  Its answer {'is' if kept == anew else 'IS NOT'} that of a first one.")

    def blocks(self) -> None:
        fronts = {"embedded": ["--backend", "tensorrt"], "transformers": ["--frontend", "transformers"]}
        for name, source in (("tensorrt", self.args.tensorrt_source), ("pytorch", self.args.pytorch_source)):
            if source:
                fronts[f"upstream, {name}"] = ["--backend", name, "--trtllm-source", str(source.resolve())]
            else:
                print(f"Left out: the blocks on TensorRT-LLM's own {name} back end. Add --{name}-source.")
        print("CPU time with 40 and with 400 blocks (target: 11)")
        for name, flags in fronts.items():
            print(
                f"  {name:<20}{self._output([sys.executable, str(ROOT / 'benchmarks/growth.py'), *flags])}",
                end="",
                flush=True,
            )

    def files(self) -> None:
        """It comes last: it loads the package into this process, whose memory each later command would inherit."""
        cases = sorted(self.args.shared.glob("reference/*/case.json"))
        if not cases:
            print(f"Left out: the files of the references. There are none in {self.args.shared}.")
            return
        sys.path[:0] = [str(ROOT / "src"), str(ROOT / "tests")]
        from command_lines import request_of
        from derived_ranks import written, written_whole

        count, unequal = 0, []
        for case in cases:
            flags = json.loads(case.read_text())["flags"]
            request = request_of(["--model_config", str(case.with_name("config.json")), *flags])
            prepared = request.prepare()
            if prepared.world_size > 1:
                quick, whole = written(request), written_whole(request)
                count += len(whole.files)
                if quick != whole:
                    unequal.append(case.parent.name)
        verdict = f"they DIFFER in {', '.join(unequal)}" if unequal else "all are equal"
        print(f"{count} files of the references with several ranks, with and without shortcuts: {verdict}.")

    def _against_other(self, title: str, words: Sequence[str], runs: int) -> None:
        compare(Side(f"{title}, before", words, self.other), Side("  now", words, self.this), runs, "target: 0.5")

    def _output(self, words: Sequence[str]) -> str:
        return subprocess.run(words, env=self.this, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parts = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the src folder of the earlier checkout")
    parser.add_argument("--tensorrt-source", type=Path, help="a TensorRT-LLM with trtllm-build, such as 0.17")
    parser.add_argument("--pytorch-source", type=Path, help="a TensorRT-LLM whose PyTorch back end can be recorded")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="holds models/ and reference/")
    parser.add_argument("--runs", type=int, default=3, help="of the quick parts; the slow ones run a third as often")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args, Path(scratch))
        for part in parts:
            if part in args.only:
                getattr(benchmark, part)()


if __name__ == "__main__":
    main()
