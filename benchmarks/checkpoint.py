"""What checking the shards' headers adds to a dry run of Llama-2-70B at TP8. The shards are sparse files."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

from measure import LLAMA_70B, ROOT, lens, measure, report

from trtllm_lens.backends.tensorrt.checkpoint.check import check_shards
from trtllm_lens.backends.tensorrt.checkpoint.source import read_model_config, read_source

sys.path.append(str(ROOT / "tests"))
from sparse_checkpoints import write_checkpoint


def time_check(name: str, folder: Path, runs: int, **overrides: object) -> None:
    config = read_source(folder, overrides or {}).config
    seconds = statistics.median(timeit.repeat(lambda: check_shards(folder, config), number=1, repeat=runs))
    result = check_shards(folder, config)
    print(f"{name:<52}{seconds:7.2f} s  {result.checked} shards, {len(result.problems)} problems")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs

    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(Path(scratch, "float16"), read_model_config(LLAMA_70B))
        quantized = write_checkpoint(Path(scratch, "fp8"), read_source(LLAMA_70B, {"quant_algo": "FP8"}).config)
        dry_run = lens("build", "--gemm_plugin", "auto", "--dry-run")
        without = measure([*dry_run, "--model_config", LLAMA_70B], runs)
        checked = measure([*dry_run, "--checkpoint_dir", folder], runs)
        report("Llama-2-70B TP8, config alone", without)
        report("  with its 8 shards", checked, f"{checked.seconds - without.seconds:+.2f} s")
        time_check("The check alone, float16", folder, runs)
        time_check("  FP8", quantized, runs)
        time_check("  against the wrong TP and PP sizes", folder, runs, tp_size=4, pp_size=2)


if __name__ == "__main__":
    main()
