"""`trtllm-lens trtllm-serve` on a model at TP8, with pictures and no cache, against importing the front end alone.

The target is under three times the import, and under 1 GB.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from measure import lens, measure, report

IMPORT_RELEASE = """
import gc, os, pathlib, sys
gc.disable()
from trtllm_lens.spec.gpus import find_gpu
from trtllm_lens.backends.pytorch.upstream.headless import Headless
Headless(pathlib.Path(sys.argv[1]), find_gpu("H200"))
os._exit(0)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --ep_size 8, are passed on.")
    parser.add_argument("model", type=Path, help="a folder with a config.json, such as DeepSeek-V3's")
    parser.add_argument("--trtllm_source", type=Path, help="a checkout of TensorRT-LLM, in place of transformers")
    parser.add_argument("--runs", type=int, default=3)
    args, flags = parser.parse_known_args()

    line = ["trtllm-serve", args.model.resolve(), "--tp_size", 8, "--gpu", "H200", "--no_cache", *flags]
    if args.trtllm_source:
        imports = [IMPORT_RELEASE, args.trtllm_source.resolve()]
        line += ["--trtllm_source", args.trtllm_source.resolve()]
    else:
        architecture = json.loads((args.model / "config.json").read_text())["architectures"][0]
        imports = ["import sys, torch, transformers; getattr(transformers, sys.argv[1])", architecture]
        line += ["--frontend", "transformers"]
    alone = measure([sys.executable, "-c", *imports], args.runs)
    report("Importing the front end", alone)
    whole = measure(lens(*line), args.runs)
    ratios = (
        f"{whole.seconds / alone.seconds:.1f}× the import, {whole.cpu_seconds / alone.cpu_seconds:.1f}× in CPU time"
    )
    report(f"{args.model.name}, 8 ranks", whole, ratios)


if __name__ == "__main__":
    main()
