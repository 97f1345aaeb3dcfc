"""What the checks add to the dry run of Llama-2-70B at TP8. The target is under 10%."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile

from dry_run import LLAMA_70B
from measure import command, measure, report

# The checks cannot be turned off, so a whole run is timed from inside, with a clock around them and their imports.
_TIMED = """
import sys, time
from trtllm_lens.cli.main import trtllm_build
import msgspec, trtllm_lens.backends.tensorrt.config.resolve, trtllm_lens.backends.tensorrt.config.model
import trtllm_lens.graph.totals

started = time.process_time()
import trtllm_lens.analysis.verdict
spent = time.process_time() - started
from trtllm_lens.builder import dry_run, rank
from trtllm_lens.graph.totals import totals

def timed(function, prepare=lambda *_: None):
    def run(*args):
        global spent
        prepare(*args)
        started = time.process_time()
        result = function(*args)
        spent += time.process_time() - started
        return result
    return run

rank.review = timed(rank.review, totals)  # The summary needs the totals with or without the checks.
dry_run.judge = timed(dry_run.judge)
status = trtllm_build(sys.argv[1:])
print(spent, time.process_time())
sys.exit(status)
"""


def added_share(*flags: str) -> float:
    """The checks' CPU time over that of the rest of the process."""
    words = ["--model_config", str(LLAMA_70B), "--gemm_plugin", "auto", "--dry-run", "--workers", "1", *flags]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, "-c", _TIMED, *words], cwd=folder, capture_output=True, check=True)
    checks, whole = map(float, done.stdout.split()[-2:])
    return checks / (whole - checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs

    for name, flags in (("with pictures", ["--visualize-network"]), ("with no pictures", [])):
        share = statistics.median(added_share(*flags) for _ in range(runs))
        print(f"{f'The checks add to the 70B dry run, {name}':<52}{share:9.1%} of its CPU time", flush=True)
    check = [command("trtllm-lens"), "check", "--model_config", LLAMA_70B, "--gemm_plugin", "auto"]
    report("trtllm-lens check, Llama-2-70B TP8", measure(check, runs))
    report("  --gpu L40S", measure([*check, "--gpu", "L40S"], runs))


if __name__ == "__main__":
    main()
