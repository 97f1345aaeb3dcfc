"""The offline page: its size and speed in Chromium, and its cost for a flat ONNX graph."""

from __future__ import annotations

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from measure import LLAMA_70B, dry_run, lens, measure, once, report
from playwright.sync_api import Browser, sync_playwright

# The second animation frame starts only when the first has been painted.
PAINTED = "await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));"
FIRST_PICTURE = f"""window.firstPicture = new Promise((shown) => new MutationObserver(async (_, observer) => {{
    if (!document.querySelector(".card")) return;
    observer.disconnect();
    {PAINTED}
    shown(performance.now());
}}).observe(document, {{ childList: true, subtree: true }}));"""
CLICK = f"""async (element) => {{
    const started = performance.now();
    element.dispatchEvent(new MouseEvent("click", {{ bubbles: true }}));
    {PAINTED}
    return performance.now() - started;
}}"""
CLICKS = {
    "open a module": ".card:has(circle)",
    "select a layer": ".card[data-module*=qkv], .card[data-module$=o_proj]",
    "show the next block": "[data-step='1']",
    "show shape arithmetic": "#shapes",
}


def visit(browser: Browser, path: Path) -> dict[str, float]:
    """Milliseconds for each step, in a new tab with nothing cached."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.add_init_script(FIRST_PICTURE)
    page.goto(path.as_uri())
    times = {"first picture": page.evaluate("window.firstPicture")}
    times |= {name: page.locator(selector).first.evaluate(CLICK) for name, selector in CLICKS.items()}
    page.close()
    return times


def show(index: Path, browser: Browser, runs: int) -> None:
    print(f"{'  index.html':<52}{index.stat().st_size / 1e6:7.2f} MB")
    visits = [visit(browser, index) for _ in range(runs)]
    for name in visits[0]:
        print(f"  {name:<50}{statistics.median(times[name] for times in visits):7.0f} ms", flush=True)


def write_flat(path: Path, count: int) -> None:
    """A chain of operators in no module, with short skips. One in six is a reshape, so both of its views are made."""
    choose, make = random.Random(0).choice, onnx.helper
    names, nodes = ["x"], []
    for number in range(count):
        operator = choose(["MatMul", "Add", "Mul", "Relu", "Sigmoid", "Reshape"])
        skip = choose(names[-6:])
        others = {"MatMul": ["weight"], "Add": [skip], "Mul": [skip], "Reshape": ["shape"]}.get(operator, [])
        nodes.append(make.make_node(operator, [names[-1], *others], [f"t{number}"], f"{operator}_{number}"))
        names.append(f"t{number}")
    ends = [[make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 8])] for name in (names[0], names[-1])]
    constants = [
        make.make_tensor("weight", onnx.TensorProto.FLOAT, [8, 8], [0.5] * 64),
        make.make_tensor("shape", onnx.TensorProto.INT64, [2], [1, 8]),
    ]
    graph = make.make_graph(nodes, "flat", *ends, constants)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), path)


def compare_flat(folder: Path, count: int, runs: int) -> None:
    """The picture and the page in turns, by CPU time, which the host's load changes least."""
    model = folder / "flat.onnx"
    write_flat(model, count)
    view = lens("view", model, "-o")
    costs = [[once([*view, name]) for name in ("flat.svg", "flat.html")] for _ in range(runs)]
    picture, page = (statistics.median(cost.cpu_seconds for cost in column) for column in zip(*costs, strict=True))
    times = f"SVG {picture:.2f} s, page {page:.2f} s of CPU and {costs[0][1].megabytes:.0f} MB: {page / picture:.1f}×"
    print(f"{f'a flat ONNX graph of {count:,} nodes':<52}{times}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--flat", type=int, nargs="+", metavar="NODES", help="measure only flat graphs of these sizes")
    parser.add_argument("--page", type=Path, help="measure only this page, such as DeepSeek-V3's")
    args = parser.parse_args()
    runs = args.runs

    with tempfile.TemporaryDirectory() as folder:
        if args.flat:
            for count in args.flat:
                compare_flat(Path(folder), count, runs)
            return
        chromium = shutil.which("chromium") or sys.exit("This needs chromium on the PATH.")
        if not args.page:
            subprocess.run(dry_run(LLAMA_70B, "--output_dir", folder), check=True, capture_output=True)
            report("view --html, 8 saved ranks", measure(lens("view", folder, "--html"), runs))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            show((args.page or Path(folder, "index.html")).absolute(), browser, runs)
            browser.close()


if __name__ == "__main__":
    main()
