"""What `compare` finds and misses in pretrained models: the figures of docs/validation.md.

    python benchmarks/planted_bugs.py [--seed N] [--only clean,bugs,smallest,fp8,isolate] [MODEL ...]

A model is a Llama or a GPT-2, by folder or by its name on the Hugging Face hub. The exit status is 1 if a faultless
run is said to part, a bug is missed in float32, the wrong place is named, or the quantized block is not ranked first.
"""

from __future__ import annotations

import argparse
import copy
import random
import sys
import tempfile
from pathlib import Path

import torch

from trtllm_lens.debug import compare, debug_mode, isolate
from trtllm_lens.debug.models import LiveModel, decode
from trtllm_lens.graph.modules import block_of

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import planted

DTYPES = ("float32", "float16", "bfloat16")
PROMPTS = (
    "The first transatlantic telegraph cable was laid in 1858. It failed after three weeks, because",
    "Hello",
    "import os\nfor name in os.listdir('.'):\n\tprint(name)",
    "Der schnelle braune Fuchs 123456789 !!!!!!!! 東京",
    "Rivers carry silt to the sea, where it settles in layers that later harden into stone. " * 7,
)
SIZES = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 1e-3, 0.003, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1)


class Trial:
    def __init__(self, name: str, folder: Path, seed: int) -> None:
        self.folder = folder
        self.random = random.Random(seed)
        self.models = {dtype: LiveModel(name, dtype).load() for dtype in DTYPES}
        self.eager = {dtype: LiveModel(name, dtype, attention="eager").load() for dtype in DTYPES}
        self.prompts = [LiveModel(name).tokenize(prompt) for prompt in PROMPTS]
        self.depth = self.models["float32"].config.num_hidden_layers
        self.failures = 0

    def record(self, model, label, tokens, steps=1, forced=()):
        with debug_mode(model, self.folder / label):
            return list(decode(model, tokens, steps, forced))

    def against_reference(self, model, tokens, steps=1, forced=(), precision=None):
        self.record(model, "candidate", tokens, steps, forced)
        return compare(self.folder / "reference", self.folder / "candidate", precision=precision)

    def with_bug(self, bug, dtype, block):
        with planted.planted(bug, self.models[dtype], block) as path:
            first = self.against_reference(self.models[dtype], self.prompts[0]).first_divergence
        return path, first and first.module

    def clean(self) -> None:
        """`.to()` rounds the rotary frequencies too, which loading in a type does not."""
        variants = {f"{dtype} eager": model for dtype, model in self.eager.items()}
        variants |= {dtype: self.models[dtype] for dtype in DTYPES[1:]}
        variants["bfloat16 by .to()"] = copy.deepcopy(self.models["float32"]).to(torch.bfloat16)
        closest = dict.fromkeys(variants, (0.0, ""))
        for tokens in self.prompts:
            forced = self.record(self.models["float32"], "reference", tokens, 3)
            for label, model in variants.items():
                result = self.against_reference(model, tokens, 3, forced)
                self.failures += not result.agree
                for row in result.layers:
                    if row.limit:
                        place = f"{row.module} {row.side}, {row.test}, step {row.step} of {len(tokens)} tokens"
                        closest[label] = max(closest[label], (row.error / row.limit, place))
        for label, (share, place) in closest.items():
            print(f"  no bug, {label:<18} at most {share:.2f} of the limit ({place})", flush=True)

    def bugs(self) -> None:
        self.record(self.models["float32"], "reference", self.prompts[0])
        for bug in planted.BUGS:
            block, outcomes = self.random.randrange(self.depth), []
            try:
                for dtype in DTYPES:
                    path, named = self.with_bug(bug, dtype, block)
                    outcomes.append(_outcome(path, named))
            except planted.NotApplicableError:
                continue
            self.failures += outcomes[0] not in ("exact", "parent") or any("WRONG" in text for text in outcomes)
            cells = "".join(f"  {dtype}: {text:<8}" for dtype, text in zip(DTYPES, outcomes, strict=True))
            print(f"  {bug.__name__:<24} block {block:<3}{cells}".rstrip(), flush=True)

    def smallest(self) -> None:
        self.record(self.models["float32"], "reference", self.prompts[0])
        blocks = 0, self.depth // 2, self.depth - 1
        for kind in (planted.scaled, planted.disturbed):
            for dtype in DTYPES:
                sizes = ", ".join(f"block {block}: {self.least(kind, dtype, block):g}" for block in blocks)
                print(f"  smallest found, {kind.__name__:<10}{dtype:<9} {sizes}", flush=True)

    def least(self, kind, dtype, block) -> float:
        low, high = 0, len(SIZES) - 1
        while low < high:
            middle = (low + high) // 2
            if _outcome(*self.with_bug(kind(SIZES[middle]), dtype, block)) == "exact":
                high = middle
            else:
                low = middle + 1
        return SIZES[low]

    def fp8(self) -> None:
        """Weights rounded to FP8, with and without one projection's scale 10% off."""
        model = planted.with_fp8_weights(copy.deepcopy(self.models["float32"]))
        shares = []
        for tokens in self.prompts[::-1]:
            forced = self.record(self.models["float32"], "reference", tokens, 2)
            result = self.against_reference(model, tokens, 2, forced, "fp8")
            self.failures += not result.agree
            shares.append(max(row.error / row.limit for row in result.layers if row.limit))
        outcomes = []
        for module in ("attention.dense", "mlp.fc", "mlp.proj") * 3:
            block, factor = self.random.randrange(self.depth), self.random.choice((0.9, 1.1))
            with planted.planted(lambda b, m=module, f=factor: b.weight(lambda w: w * f, m), model, block) as path:
                first = self.against_reference(model, self.prompts[0], precision="fp8").first_divergence
            outcomes.append(_outcome(path, first and first.module))
        self.failures += any("WRONG" in text for text in outcomes)
        print(
            f"  FP8, no bug: at most {max(shares):.2f} of the limit; a scale 10% off: {', '.join(outcomes)}", flush=True
        )

    def isolate(self) -> None:
        inputs = {"input_ids": torch.tensor(self.prompts[:1])}
        for dtype in DTYPES:
            clean = isolate(self.eager["float32"], self.models[dtype], inputs)
            blocks, firsts = self.random.sample(range(self.depth), min(5, self.depth)), 0
            for block in blocks:
                with planted.planted(planted.four_bits, self.models[dtype], block) as path:
                    firsts += isolate(self.eager["float32"], self.models[dtype], inputs).layers[0].module == path
            self.failures += firsts < len(blocks) or not clean.agree
            share = max(row.error / row.limit for row in clean.layers)
            print(
                f"  4 bits in {dtype:<9} ranked first {firsts} of {len(blocks)} times; no bug: {share:.2f} of the limit"
            )


def _outcome(path: str, named: str | None) -> str:
    if named is None:
        return "missed"
    if named in (path, path.rpartition(".")[0]):
        return "exact" if named == path else "parent"
    return "block" if block_of(named) == block_of(path) else f"WRONG ({named})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="clean,bugs,smallest,fp8,isolate")
    args = parser.parse_args()
    failures = 0
    for name in args.models:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(name, Path(folder), args.seed)
            for part in args.only.split(","):
                getattr(trial, part)()
            failures += trial.failures
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
