"""What the adapters in --lora_dir mean for the network: which modules take LoRA, and how large the vocabulary is."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from trtllm_lens.backends.tensorrt.config.build import BuildConfig, LoraConfig
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.files import read_json_object
from trtllm_lens.graph.modules import any_block, block_of
from trtllm_lens.tensor_headers import read_header

QKV_TARGETS = ("attn_q", "attn_k", "attn_v")

# The target that each Hugging Face module's adapter goes to.
ATTENTION_TARGETS = {"q_proj": "attn_q", "k_proj": "attn_k", "v_proj": "attn_v", "o_proj": "attn_dense"}
LLAMA_TARGETS = {
    **ATTENTION_TARGETS,
    "gate_proj": "mlp_h_to_4h",
    "down_proj": "mlp_4h_to_h",
    "up_proj": "mlp_gate",
    "w1": "moe_h_to_4h",
    "w2": "moe_4h_to_h",
    "w3": "moe_gate",
    "gate": "moe_router",
}

JOINED_TARGETS = {"qkv_proj": "attn_qkv", "gate_up_proj": "mlp_gate_up"}

_ADAPTER_WEIGHT = re.compile(r"\.(?P<module>.+)\.lora_[AB]\.weight")  # What follows the block's path.
_SAVED_TABLES = {
    "lm_head": "base_model.model.lm_head.weight",
    "embed_tokens": "base_model.model.model.embed_tokens.weight",
}


class Adapters(Struct, frozen=True):
    """`head_rows` and `table_rows` are set where the adapter brings an `lm_head` or an embedding of its own."""

    targets: tuple[str, ...] = ()
    head_rows: int | None = None
    table_rows: int | None = None


def read_adapters(build: BuildConfig, hf_targets: Mapping[str, str]) -> Adapters:
    if not build.plugin_config.lora_plugin:
        return Adapters()
    lora = build.lora_config
    found = Adapters()
    if lora.lora_dir:
        found = _nemo_adapters(lora) if lora.lora_ckpt_source == "nemo" else _peft_adapters(lora, hf_targets)
    targets = list(lora.lora_target_modules or found.targets)
    if not targets:
        problem = "--lora_plugin is set, but no module takes an adapter."
        raise BuildError(problem, "Name them with --lora_target_modules, or give --lora_dir.", "flag-conflict")
    for trio in (QKV_TARGETS, tuple(f"cross_{target}" for target in QKV_TARGETS)):
        if any(target in targets for target in trio):  # One plugin serves all three.
            targets += trio
    return Adapters(tuple(dict.fromkeys(targets)), found.head_rows, found.table_rows)


def _nemo_adapters(lora: LoraConfig) -> Adapters:
    for path in lora.lora_dir:
        if not Path(path).is_file():
            raise InputError(f"--lora_dir {path} is not a file. With --lora_ckpt_source nemo, name the .nemo file.")
    return Adapters(("attn_qkv",))


def _peft_adapters(lora: LoraConfig, hf_targets: Mapping[str, str]) -> Adapters:
    """As in TensorRT-LLM, every folder must hold an adapter, and the first one decides."""
    weights, *_ = (_weights_file(Path(folder)) for folder in lora.lora_dir)
    config_path = weights.with_name("adapter_config.json")
    config = ConfigFields(read_json_object(config_path), str(config_path))
    saved = config.texts("modules_to_save") if config.has("modules_to_save") else []
    tables = {name: key for name, key in _SAVED_TABLES.items() if name in saved}
    if weights.suffix == ".bin":  # A pickle, which is never opened.
        if tables:
            raise InputError(f"{weights} holds a vocabulary, and a pickle is not read. Save it as safetensors.")
        modules = [] if lora.lora_target_modules else config.texts("target_modules")
        return Adapters(_targets(modules, hf_targets, config_path))

    tensors = read_header(weights).tensors
    for name, key in tables.items():
        if key not in tensors or len(tensors[key].shape) != 2:
            raise InputError(
                f"{config_path}: modules_to_save has {name}, but {weights} has no table {key}. Save it again."
            )
    rows = {name: tensors[key].shape[0] for name, key in tables.items()}
    names = () if lora.lora_target_modules else tensors
    matches = (_ADAPTER_WEIGHT.fullmatch(name, len(block_of(name))) for name in names)
    modules = [any_block(match["module"]).replace(".*", "") for match in matches if match]  # Without experts' numbers.
    return Adapters(_targets(modules, hf_targets, weights), rows.get("lm_head"), rows.get("embed_tokens"))


def _weights_file(folder: Path) -> Path:
    files = [folder / f"adapter_model.{suffix}" for suffix in ("safetensors", "bin")]
    weights = next((path for path in files if path.is_file()), None)
    if weights is None or not (folder / "adapter_config.json").is_file():
        raise InputError(
            f"--lora_dir {folder} is not a PEFT adapter. "
            "Name a folder that has adapter_config.json and adapter_model.safetensors."
        )
    return weights


def _targets(modules: Collection[str], hf_targets: Mapping[str, str], origin: Path) -> tuple[str, ...]:
    """A module is known by its path in the block, or else by the end of that."""
    targets = set()
    for module in set(modules):
        names = [name for name in (module, module.rpartition(".")[2]) if name in hf_targets]
        if not names:
            raise InputError(
                f"{origin} adapts {module[:80]}, and this model has LoRA only for {', '.join(hf_targets)}. "
                "Check that the adapter is for this model, or give --lora_target_modules."
            )
        targets.add(hf_targets[names[0]])
    return tuple(sorted(targets))
