"""What the hooks cost beside a plain forward pass of 128 tokens, and the time and memory of `compare`.

python benchmarks/debug.py [MODEL ...]
"""

from __future__ import annotations

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import lens, measure, report

MODELS = ("HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2")
TOKENS = list(range(1000, 1128))
RUNS = 5


def hooks(name: str, folder: Path) -> None:
    """The modes take turns, so that a busy moment costs them alike."""
    from trtllm_lens.debug import debug_mode
    from trtllm_lens.debug.models import LiveModel, decode

    model = LiveModel(name).load()
    modes = {
        "plain": contextlib.nullcontext,
        "stats only": lambda: debug_mode(model, folder / "stats", stats_only=True),
        "all values": lambda: debug_mode(model, folder / "values"),
    }
    seconds: dict[str, list[float]] = {mode: [] for mode in modes}
    for _ in range(RUNS + 1):
        for mode, context in modes.items():
            started = time.process_time()
            with context():
                list(decode(model, TOKENS, 1))
            seconds[mode].append(time.process_time() - started)
    medians = {mode: statistics.median(times[1:]) for mode, times in seconds.items()}
    for mode, median in medians.items():
        print(f"{f'{name}, {mode}':<52}{median:7.2f} s of CPU  {median / medians['plain']:.2f}×", flush=True)


def comparison(name: str, folder: Path) -> None:
    tokens = ",".join(map(str, TOKENS))
    for dtype in ("float32", "bfloat16"):
        measure(lens("trace", name, "--tokens", tokens, "--dtype", dtype, "--quiet", "--out", folder / dtype), runs=1)
    sizes = [path.stat().st_size / 1e6 for path in folder.glob("*float*/**/*.safetensors")]
    cost = measure(lens("compare", folder / "float32", folder / "bfloat16"), runs=3)
    report(f"{name}, compare", cost, f"traces of {sum(sizes):.0f} MB, largest tensor {max(sizes):.0f} MB")


def main() -> None:
    names = sys.argv[1:] or MODELS
    # The commands first: a child's peak memory starts from its parent's size.
    for part in (comparison, hooks):
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                part(name, Path(folder))


if __name__ == "__main__":
    main()
