"""`trtllm-lens trtllm-serve` on DeepSeek-V3 at TP8 and EP8, with pictures, against importing that release alone.

The target is under three times the import, and under 1 GB.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from measure import lens, measure, report

IMPORT = """
import gc, os, pathlib, sys
gc.disable()
from trtllm_lens.spec.gpus import find_gpu
from trtllm_lens.backends.pytorch.upstream.headless import Headless
Headless(pathlib.Path(sys.argv[1]), find_gpu("H200"))
os._exit(0)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a checkout of TensorRT-LLM")
    parser.add_argument("model", type=Path, help="a folder with DeepSeek-V3's config.json")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    source = args.source.resolve()
    line = ["trtllm-serve", args.model.resolve(), "--tp_size", "8", "--ep_size", "8", "--gpu", "H200"]
    alone = measure([sys.executable, "-c", IMPORT, source], args.runs)
    report("Importing the release", alone)
    whole = measure(lens(*line, "--trtllm-source", source), args.runs)
    ratios = (
        f"{whole.seconds / alone.seconds:.1f}× the import, {whole.cpu_seconds / alone.cpu_seconds:.1f}× in CPU time"
    )
    report("DeepSeek-V3, 8 ranks", whole, ratios)


if __name__ == "__main__":
    main()
