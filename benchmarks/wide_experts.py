"""The time of DeepSeek-V4-Pro with MTP on 32 ranks, against that on 8. The config is read from ../shared/models."""

from __future__ import annotations

import sys

from measure import ROOT, measure, report

MODEL = ROOT.parent / "shared" / "models" / "deepseek-ai--DeepSeek-V4-Pro"
OPTIONS = ROOT / "examples" / "definitions" / "glm-5.2" / "options.yaml"


def main() -> None:
    for name in ("check", "trtllm-serve"):
        line = [sys.executable, "-m", "trtllm_lens", name, MODEL, "--gpu", "GB300", "--config", OPTIONS]
        few, many = (measure([*line, "--tp_size", ranks, "--ep_size", ranks], runs=3) for ranks in ("8", "32"))
        report(f"{name} on 8 ranks", few, f"{few.cpu_seconds:.1f} s of CPU")
        report(
            f"{name} on 32 ranks", many, f"{many.cpu_seconds:.1f} s of CPU, {many.cpu_seconds / few.cpu_seconds:.2f}×"
        )


if __name__ == "__main__":
    main()
