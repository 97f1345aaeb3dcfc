"""The functions and classes of TensorRT-LLM that a recording calls or replaces, and how each is found."""

from __future__ import annotations

import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.imports import PACKAGE
from trtllm_lens.headless.patches import wrapped


class Seam(NamedTuple):
    """A method's name begins with a dot. `seen` is the last commit of NVIDIA/TensorRT-LLM, or release, that showed it.

    `mark` is a pattern in its source that says what it is, and so finds it under another name. An `optional` one is
    known to be missing from some release, which then needs no stand-in for it.
    """

    name: str
    seen: str
    mark: str = ""
    optional: bool = False


SEAMS = (
    # The options.
    Seam("TorchLlmArgs", "7a4233d", r"def validate_load_balancer\("),
    Seam("update_llm_args_with_extra_dict", "7a4233d"),
    # The start-up, as far as the KV cache.
    Seam("_register_fake", "00458fc"),
    Seam("create_py_executor", "7a4233d", r"= KvCacheCreator\("),
    Seam("create_py_executor_instance", "7a4233d"),
    Seam("instantiate_sampler", "7a4233d"),
    Seam("get_guided_decoding_config", "7a4233d"),
    Seam(".build_managers", "7a4233d", r"\.KV_CACHE_MANAGER\] = kv_cache_manager"),
    Seam("create_input_processor", "8e259f2"),
    Seam("create_input_processor_with_hash", "1.3.0rc3", optional=True),
    Seam("init_pp_comm", "8e259f2"),
    Seam("CUDAGraphRunner", "7a4233d"),
    # The loader.
    Seam(".load", "003f48e", r"maybe_create_moe_load_balancer\("),
    Seam("._update_from_hf_quant_config", "1.3.0rc3", r"_model_dir\}/hf_quant_config\.json", optional=True),
    Seam("._call_load_weights", "1.3.0rc3", optional=True),
    Seam("HfWeightLoader", "1.3.0rc3", optional=True),
    Seam("MetaInitMode", "003f48e", r"\(TorchDispatchMode\):"),
    Seam("initialize_dummy_weights", "003f48e"),
    Seam("Eagle3ForCausalLM", "1.3.0rc3", r"= Eagle3DraftModel\(", optional=True),
    Seam("get_rank_model_storage", "1.3.0rc3", optional=True),
    Seam("load_pretrained_config", "00458fc"),
    Seam("config_file_lock", "1.3.0rc3", optional=True),
    Seam(".create_sinusoidal_positions_for_attention_plugin", "1.3.0rc3", optional=True),
    Seam(".create_sinusoidal_positions_yarn", "1.3.0rc3", optional=True),
    # A step.
    Seam("._set_up_attn_metadata", "7a4233d", r"assert self\.attn_metadata\.kv_cache_manager is"),
    Seam("KVCacheParams", "7a4233d"),
    Seam("model_extra_attrs", "1.3.0rc3"),
    Seam("get_spec_resource_manager", "7a4233d"),
    Seam("is_mla", "7a4233d"),
    # Collectives and experts.
    Seam("get_allreduce_workspace", "00458fc"),
    Seam("allocate_low_presicion_allreduce_workspace", "00458fc"),
    Seam("MnnvlMemory", "00458fc", r"def open_mnnvl_memory\("),
    Seam("TritonEPRouter", "1.3.0rc3", optional=True),
    Seam("CutlassMoEOp", "1.3.0rc3", optional=True),
)

_BY_NAME = {seam.name: seam for seam in SEAMS}
_TOP_LEVEL = re.compile(r"\n(?=(?:class|def) (\w+))")
_METHOD = re.compile(r"\n(?=    def (\w+))")


class _Definition(NamedTuple):
    """`owner` is a method's class."""

    module: str
    owner: str
    name: str
    source: str


class Seams:
    """Those of one copy of TensorRT-LLM. None is found by its path, since releases move their modules about."""

    def __init__(self, root: Path, is_replaced: Callable[[str], bool]) -> None:
        kinds: dict[bool, list[_Definition]] = defaultdict(list)
        for definition in _definitions(root, is_replaced):
            kinds[bool(definition.owner)].append(definition)
        self._found = {seam.name: _pick(seam, kinds[seam.name.startswith(".")]) for seam in SEAMS}

    def __getitem__(self, name: str) -> Any:
        return getattr(*self.place(name))

    def has(self, name: str) -> bool:
        return self._found[name] is not None

    def module(self, name: str) -> str:
        return self._definition(name).module

    def place(self, name: str) -> tuple[Any, str]:
        """The module or the class that holds it, and its name there."""
        definition = self._definition(name)
        module = importlib.import_module(definition.module)
        return getattr(module, definition.owner) if definition.owner else module, definition.name

    def replace(self, name: str, value: Any) -> None:
        """For good, and in every module that has imported it."""
        if _BY_NAME[name].optional and not self.has(name):
            return
        owner, attribute = self.place(name)
        original = getattr(owner, attribute)
        modules = [module for path, module in sys.modules.items() if path.partition(".")[0] == PACKAGE]
        for holder in (owner, *(module for module in modules if vars(module).get(attribute) is original)):
            setattr(holder, attribute, value)

    def wrap(self, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls go to `wrapper`, with the function that it replaces as its first argument."""
        self.replace(name, wrapped(self[name], wrapper))

    def _definition(self, name: str) -> _Definition:
        if definition := self._found[name]:
            return definition
        kind = "method" if name.startswith(".") else "function or class"
        raise Unsupported(f"It has no {kind} {name.lstrip('.')}, on which a recording rests.")


def _pick(seam: Seam, definitions: list[_Definition]) -> _Definition | None:
    named = [definition for definition in definitions if definition.name == seam.name.lstrip(".")]
    if len(named) == 1:
        return named[0]
    if not seam.mark:
        return None
    marked = [definition for definition in named or definitions if re.search(seam.mark, definition.source)]
    return marked[0] if len(marked) == 1 else None


def _definitions(root: Path, is_replaced: Callable[[str], bool]) -> Iterator[_Definition]:
    """The files are split at their `def` and `class` lines, since parsing a thousand of them would take seconds."""
    for path in (root / PACKAGE).rglob("*.py"):
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if is_replaced(module.partition(".")[2]):
            continue
        for name, source in _split(_TOP_LEVEL, "\n" + path.read_text("utf-8", "replace")):
            yield _Definition(module, "", name, source)
            if source.startswith("class"):
                yield from (_Definition(module, name, *method) for method in _split(_METHOD, source))


def _split(start: re.Pattern[str], text: str) -> Iterator[tuple[str, str]]:
    _, *parts = start.split(text)
    return zip(parts[::2], parts[1::2], strict=True)
