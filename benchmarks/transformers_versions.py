"""Hold older versions of transformers against the newest. The figures are in docs/validation.md.

python benchmarks/transformers_versions.py SHARED PYTHON ...                what each version answers and refuses
python benchmarks/transformers_versions.py SHARED PYTHON ... --unguarded    the table for definition/versions.py

SHARED holds models/. Each PYTHON has trtllm-lens and an older transformers, oldest first, and this one has the newest.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from importlib import metadata
from pathlib import Path

import trtllm_lens
from trtllm_lens.backends.pytorch.definition import versions
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.dtypes import byte_size
from trtllm_lens.graph.totals import totals
from trtllm_lens.spec.gpus import find_gpu

# Model types of which SHARED has no config. Each is tried with the defaults of its config class.
OTHER_TYPES = """
    afmoe cohere cohere2 deepseek_v2 ernie4_5 ernie4_5_moe exaone4 exaone_moe gemma gemma2 gemma3 gemma3_text glm4
    glm4_moe glm4_moe_lite gpt2 gpt_neox granite hunyuan_v1_dense llama4_text llava_next ministral ministral3 mistral
    mistral3 nemotron olmo2 olmo3 olmoe opt phi phi3 qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_moe qwen3_5 qwen3_5_text
    qwen3_next seed_oss smollm3 stablelm starcoder2
"""


def figures(model):
    """Of the first rank, alone and as one of two: its weights, and each cache's bytes and window."""
    found = []
    for ranks in (1, 2):
        request = serve_request(model, {"frontend": "transformers", "tp_size": ranks}, find_gpu("B200"))
        network = next(request.prepare().build([0])).network
        caches = [(x.block, x.per, byte_size(x.dtype, x.shape), x.window) for x in network.caches]
        found += [totals(network).weight_bytes, caches]
    return found


def measure(shared, unguarded):
    """For each model, its types, and its figures or why it is refused."""
    models = {path.parent.name: path.parent for path in sorted(shared.glob("models/*/config.json"))}
    if unguarded:
        versions.NEWEST = "0.0"
        settings = {"torch_dtype": "bfloat16", "num_hidden_layers": 8}
        models |= {kind: {"model_type": kind, **settings} for kind in OTHER_TYPES.split()}
    answers = {}
    for name, model in models.items():
        config = model if isinstance(model, dict) else json.loads((model / "config.json").read_text())
        kinds = [fields["model_type"] for fields in (config, config.get("text_config", {})) if "model_type" in fields]
        try:
            answers[name] = kinds, figures(model)
        except trtllm_lens.LensError as error:
            answers[name] = kinds, str(error)
    return metadata.version("transformers"), answers


def outcome(answer, newest, version):
    if isinstance(answer, str):
        return "refused by name" if f"transformers {version}" in answer else "refused otherwise"
    return "same" if answer == newest else "DIFFERENT"


def types_with(result, outcomes, answers):
    return {kind for name in outcomes if outcomes[name] == result for kind in answers[name][0]}


def compare(pythons, words):
    def measured(python):
        return json.loads(subprocess.run([python, __file__, *words], stdout=subprocess.PIPE, check=True).stdout)

    newest, right_from = measured(sys.executable)[1], {}
    for version, answers in map(measured, pythons):
        outcomes = {name: outcome(answer, newest[name][1], version) for name, (_, answer) in answers.items()}
        print(version, dict(Counter(outcomes.values())), flush=True)
        for name, result in outcomes.items():
            if result in ("DIFFERENT", "refused otherwise"):
                print(f"  {name}: {result}: {answers[name][1]!s:.200}")
        right = types_with("same", outcomes, answers) - types_with("DIFFERENT", outcomes, answers)
        right_from = {kind: right_from.get(kind, version) for kind in sorted(right)}
    for version in dict.fromkeys(right_from.values()):
        print(f"Right from {version}:", *(kind for kind, since in right_from.items() if since == version))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("pythons", nargs="*", help="with none, print this interpreter's own figures")
    parser.add_argument("--unguarded", action="store_true")
    args = parser.parse_args()
    if args.pythons:
        compare(args.pythons, [args.shared, *(["--unguarded"] if args.unguarded else [])])
    else:
        print(json.dumps(measure(args.shared, args.unguarded)))
