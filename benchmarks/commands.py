"""What each command takes on Llama-2-70B at TP8, and `view` on any ONNX files that are named."""

from __future__ import annotations

import argparse
from pathlib import Path

from measure import LLAMA_70B, dry_run, lens, measure, report

MODEL = ("--model_config", LLAMA_70B, "--gemm_plugin", "auto")
LINES = {
    "trtllm-build --help": lens("build", "--help"),
    "The dry run, 8 ranks drawn": dry_run(LLAMA_70B),
    "  --detail full": dry_run(LLAMA_70B, "--detail", "full"),
    "  --kernels": dry_run(LLAMA_70B, "--kernels"),
    "check": lens("check", *MODEL),
    "  --gpu L40S": lens("check", *MODEL, "--gpu", "L40S"),
    "fusions, with each suggested flag built": lens("fusions", *MODEL),
    "  --kernels, with the GEMM plugin": lens("fusions", *MODEL, "--kernels"),
    "  --kernels, without it": lens("fusions", "--model_config", LLAMA_70B, "--kernels"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnx", nargs="*", type=Path, help="such as onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    for name, words in LINES.items():
        report(name, measure(words, args.runs))
    for model in args.onnx:
        words = lens("view", model.absolute())
        report(f"view {model.name}", measure(words, args.runs), f"a file of {model.stat().st_size / 1e6:.0f} MB")
        report("  --detail layers", measure([*words, "--detail", "layers"], args.runs))


if __name__ == "__main__":
    main()
