"""Draw the manual's pictures and the page's screenshots again, or only the named ones. It needs `chromium`."""

from __future__ import annotations

import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs" / "images"

DRY_RUN = "build --dry-run --visualize-network --output_dir . --model_config"
LLAMA = f"{DRY_RUN} examples/llama2-70b-tp8/config.json --gemm_plugin auto"
WORKLOAD = "--gpu H100 --input_len 1000 --output_len 200 --concurrency 64"

# Each image, with its command and the file of that command's that it shows.
SOURCES = {
    "kernels.svg": (f"{LLAMA} --kernels", "rank0.svg"),
    "time.svg": (
        f"trtllm-serve examples/llama3.3-70b --frontend transformers --tp_size 4 {WORKLOAD} --output_dir .",
        "rank0.generation.svg",
    ),
    "plan.svg": (
        "plan examples/llama3.3-70b --input_len 8192 --output_len 1024 --concurrency 64 --gpu H100,B200"
        " --quant_algo FP8,NVFP4 --tpot_ms 50 --output plan.svg",
        "plan.svg",
    ),
    "diff.svg": (
        "diff examples/definitions/qwen3-30b-a3b --tp_size 4 --ep_size 4 --to_enable_attention_dp --output diff.svg",
        "diff.svg",
    ),
    "page.png": (f"{LLAMA} {WORKLOAD}", "index.html"),
    "page-findings.png": (
        f"{DRY_RUN} examples/qwen2-72b/config.json --tp_size 4 --pp_size 2 --quant_algo W4A16_AWQ --gpu L40S",
        "index.html",
    ),
}


def show_a_missing_fusion(page: Page) -> None:
    page.fill("#search", "all-reduce in block 37")
    page.keyboard.press("Enter")
    page.click("#topic-ranks > summary")
    page.locator("#panel").get_by_role("button", name="all-reduce+norm").click()
    page.dispatch_event("#canvas", "wheel", {"deltaY": -200})  # Up to the count of blocks.


def show_a_finding(page: Page) -> None:
    page.click("#theme")
    page.select_option("#colour", "stored")
    page.locator("#topic-findings .link").first.click()


SCENES = {"page.png": show_a_missing_fusion, "page-findings.png": show_a_finding}


def photograph(index: Path, arrange: Callable[[Page], None], image: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(index.as_uri())
        page.wait_for_selector("#panel h2")
        arrange(page)
        page.screenshot(path=image)


def main() -> None:
    for name in sys.argv[1:] or SOURCES:
        command, written = SOURCES[name]
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(ROOT / "examples", Path(folder, "examples"))  # `plan` also writes where it is run.
            words = [sys.executable, "-m", "trtllm_lens", *shlex.split(command)]
            run = subprocess.run(words, cwd=folder, stdout=subprocess.DEVNULL)
            if run.returncode > 1:  # A difference or a finding is what some of them show.
                run.check_returncode()
            if name in SCENES:
                photograph(Path(folder, written), SCENES[name], IMAGES / name)
            else:
                shutil.copyfile(Path(folder, written), IMAGES / name)
        print(f"docs/images/{name}")


if __name__ == "__main__":
    main()
