"""The CPU time of a dry run with 400 blocks against one with 40, on one front end, once that has started.

The flags are those of `trtllm-lens trtllm-serve`, such as `--backend tensorrt` or `--trtllm_source DIR`.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from trtllm_lens.cli.main import trtllm_lens

MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 4096,
    "vocab_size": 32000,
}


def children_seconds() -> float:
    """The CPU time of the children that have ended, and of those that still run."""
    running = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in running]
    ticks = sum(int(stat[11]) + int(stat[12]) for stat in fields)
    return ticks / os.sysconf("SC_CLK_TCK") + os.times().children_user + os.times().children_system


def seconds(blocks: int, flags: list[str]) -> tuple[float, float]:
    """This process's CPU time, and that with its children's."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        Path(folder, "config.json").write_text(json.dumps(MODEL | {"num_hidden_layers": blocks}))
        words = [folder, "--tp_size", "2", "--workers", "1", "--output_dir", f"{folder}/out", "--no_cache", *flags]
        own, others = time.process_time(), children_seconds()
        if trtllm_lens(["trtllm-serve", *words]):
            sys.exit(f"The dry run of {blocks} blocks failed.\n{printed.getvalue()}")
        own = time.process_time() - own
        return own, own + children_seconds() - others


if __name__ == "__main__":
    seconds(4, sys.argv[1:])
    few, many = seconds(40, sys.argv[1:]), seconds(400, sys.argv[1:])
    sides = zip(("this process", "with its children"), few, many, strict=True)
    print("; ".join(f"{name} {short:.2f} s and {long:.2f} s, {long / short:.1f}×" for name, short, long in sides))
