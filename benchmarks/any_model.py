"""Draw and check every published config from its transformers definition. The figures are in docs/validation.md.

python benchmarks/any_model.py SHARED [--pictures DIR]

SHARED holds models/, with its facts.json, and reference-pytorch/.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import trtllm_lens
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.graph.totals import totals
from trtllm_lens.render.picture import draw
from trtllm_lens.spec.gpus import find_gpu

GPU = "B200"
COLLECTIVES = ("allreduce", "allgather", "reducescatter", "moe_a2a", "pp_send", "pp_recv")


def network_of(model, rank=0, gpu=GPU, **flags):
    request = serve_request(model, {"frontend": "transformers", **flags}, find_gpu(gpu))
    return next(request.prepare().build([rank])).network


def weight_bytes(network):
    return totals(network).weight_bytes


def unquantized(config):
    kept = {name: value for name, value in config.items() if name != "quantization_config"}
    return kept | ({"text_config": unquantized(kept["text_config"])} if "text_config" in kept else {})


def errors_of(folder, **flags):
    result = trtllm_lens.check(folder, frontend="transformers", **flags)
    return ", ".join(dict.fromkeys(x.code for x in result.findings if x.severity == "error")) or "ok"


def sweep_models(shared, pictures):
    print("model | architecture | bytes / (2 x count) | cards | TP1 | TP8")
    for name, facts in json.loads((shared / "models/facts.json").read_text()).items():
        folder, count = shared / "models" / name, facts["text_parameters"]
        try:
            whole = network_of(unquantized(json.loads((folder / "config.json").read_text())))
        except trtllm_lens.LensError as error:
            print(f"{name} | {facts['architecture']} | refused: {error}", flush=True)
            continue
        ratio = f"{weight_bytes(whole) / (2 * count):.4f}" if count else "no count"
        picture = draw(network_of(folder, tp_size=8))
        if pictures:
            (pictures / f"{name}.svg").write_text(picture.svg)
        row = (
            name,
            facts["architecture"],
            ratio,
            len(picture.view.nodes),
            errors_of(folder),
            errors_of(folder, tp_size=8),
        )
        print(*row, sep=" | ", flush=True)


def collectives(counts):
    return {kind: total for kind in COLLECTIVES if (total := sum(n for op, n in counts.items() if kind in op))}


def sweep_references(shared):
    print("reference | weight bytes, ours / theirs | our collectives | theirs")
    for path in sorted((shared / "reference-pytorch").glob("*.json")):
        case = json.loads(path.read_text())
        flags = {name[2:]: int(value) for name, value in zip(case["flags"][::2], case["flags"][1::2], strict=True)}
        network = network_of(
            shared / "models" / case["model"], case["rank"], case["gpu"], config=case["options"], **flags
        )
        ours, theirs = Counter(layer.type for layer in network.layers), case["context"]["operators"]
        ratio = weight_bytes(network) / case["weights_bytes"]
        print(path.stem, f"{ratio:.4f}", collectives(ours), collectives(theirs), sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--pictures", type=Path)
    args = parser.parse_args()
    sweep_models(args.shared, args.pictures)
    sweep_references(args.shared)
