"""Whether we take and refuse the same YAML files as a release's own source does.

    python benchmarks/serve_options.py TRTLLM_CHECKOUT

The files are all in the checkout that are meant for `trtllm-serve`, and seeded mutations of them. Ours is the verdict
of `--release` with no source. Theirs is that of `TorchLlmArgs`, after the command's own merging of the file.
"""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from trtllm_lens.backends.pytorch.line import read_line
from trtllm_lens.errors import InputError
from trtllm_lens.headless.installation import from_source
from trtllm_lens.spec.gpus import GPUS

MUTATIONS = 200
_VALUES = ("FOO", "10GB", -1, 0, 1, 3, 1.5, True, None, [1, 2], {"a": 1})
# Another command's files: those of AutoDeploy, of a disaggregated router, and of the load balancer.
_OTHERS_KEYS = {"compile_backend", "transforms", "world_size", "model_factory", "context_servers", "num_slots"}


def files_for_serving(root: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Those whose keys are mostly options, and the workers' options inside the files of disaggregated benchmarks."""
    common = {"kv_cache_config", "cuda_graph_config", "moe_config", "enable_attention_dp", "speculative_config"}
    for path in sorted(path for pattern in ("*.yaml", "*.yml") for path in root.rglob(pattern)):
        try:
            content = yaml.load(path.read_text(), yaml.CSafeLoader)
        except (yaml.YAMLError, ValueError):
            continue
        if not isinstance(content, dict) or "auto_deploy" in path.parts:
            continue
        workers = content.get("worker_config") if isinstance(content.get("worker_config"), dict) else {"": content}
        for role, options in workers.items():
            if isinstance(options, dict) and common & options.keys() and not _OTHERS_KEYS & options.keys():
                yield f"{path.relative_to(root)} {role}".strip(), options


def mutated(options: dict[str, Any], generator: random.Random) -> tuple[str, dict[str, Any]]:
    """The options with one key misspelled, moved, removed or given another value."""
    options = copy.deepcopy(options)
    places = [(options, name) for name in options]
    places += [(group, name) for group in options.values() if isinstance(group, dict) for name in group]
    holder, name = generator.choice(places)
    how = generator.choice(("misspelled", "moved", "removed", "changed", "changed", "changed"))
    value = holder.pop(name)
    if how == "misspelled":
        holder[name[:-1]] = value
    elif how == "moved":
        (options.setdefault("kv_cache_config", {}) if holder is options else options)[name] = value
    elif how == "changed":
        holder[name] = generator.choice(_VALUES)
        how = f"set to {holder[name]!r}"
    return f"{name} {how}", options


def their_reader(root: Path) -> Callable[[dict[str, Any]], None]:
    from trtllm_lens.backends.pytorch.upstream.headless import Headless

    seams = Headless(root, GPUS["B200"]).seams

    def read(options: dict[str, Any]) -> None:
        given = {"model": str(root), "backend": "pytorch", "kv_cache_config": {"free_gpu_memory_fraction": 0.9}}
        merged = seams["update_llm_args_with_extra_dict"](given, options)
        merged.pop("disagg_cluster", None)
        # No tokenizer is loaded, and the command drops a build_config.
        seams["TorchLlmArgs"](
            **{"skip_tokenizer_init": True} | {k: v for k, v in merged.items() if k != "build_config"}
        )

    return read


def refusal(read: Callable[[dict[str, Any]], Any], options: dict[str, Any], errors: type[Exception]) -> str:
    try:
        read(copy.deepcopy(options))
    except errors as error:
        return " ".join(str(error).split())[:150] or type(error).__name__
    return ""


def main(root: Path) -> None:
    version = from_source(root).release.version
    theirs, generator = their_reader(root), random.Random(0)
    files = list(files_for_serving(root))
    sound = [options for _, options in files if not refusal(theirs, options, Exception)]
    mutations = [mutated(generator.choice(sound), generator) for _ in range(MUTATIONS)]
    for title, cases in (("files", files), ("mutations", mutations)):
        refused = differing = 0
        for name, options in cases:
            their = refusal(theirs, options, Exception)
            our = refusal(lambda config: read_line({"config": config, "release": version}), options, InputError)
            refused += 1 if their else 0
            if bool(their) != bool(our):
                differing += 1
                print(f"{name}: only {'theirs' if their else 'ours'} refuses. {their or our}")
        print(f"{len(cases)} {title}, of which {version} refuses {refused}. We differ on {differing}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
