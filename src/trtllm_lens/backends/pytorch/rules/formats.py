"""Models and formats of checkpoint that the release's loader refuses or misreads."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import EXPERTS, Serving
from trtllm_lens.results import Finding
from trtllm_lens.spec.quantization import FLAT_MODELOPT, FP8, MIXED, MODELOPT_KEY, NVFP4

_FIRST_GROUP = "group_0"
# llm_utils.py looks only at the number of bits.
_MISREAD = {"compressed-tensors W8A8 INT8": " The loader takes its integers for FP8."}


def check_format(deployment: Serving) -> Iterator[Finding]:
    quantization, release = deployment.quantization, deployment.release
    if quantization.format and quantization.format not in release.checkpoint_formats:
        message = (
            f"The checkpoint's quantization_config is {quantization.format}, which the PyTorch back end of {release} "
            f"does not load.{_MISREAD.get(quantization.format, '')}"
        )
        yield Finding("checkpoint-format", "error", "", message, _another_format(deployment))
    elif quantization.groups and _FIRST_GROUP not in quantization.groups and not release.reads_any_group:
        own = quantization.groups[0][:40]
        message = f"{release} reads only {_FIRST_GROUP} of compressed-tensors' config_groups, and this one is {own}."
        yield Finding("checkpoint-format", "error", "", message, f"Rename {own} to {_FIRST_GROUP} in config.json.")
    elif quantization.format in (MODELOPT_KEY, FLAT_MODELOPT) and not (quantization.stated.algo or quantization.own):
        message = "hf_quant_config.json has no quant_algo, and the loader stops at that."  # llm_utils.py
        fix = "Remove the file. For a quantized KV cache alone, set kv_cache_config.dtype in the YAML file."
        yield Finding("checkpoint-format", "error", "", message, fix)
    elif quantization.stated.algo == MIXED and quantization.format and not quantization.own:
        message = "The checkpoint mixes algorithms, and neither hf_quant_config.json nor quant_cfg.json lists them."
        yield Finding("checkpoint-format", "error", "", message, "Put the export's quant_cfg.json beside config.json.")
    elif release.lists_every_algo:
        yield from _check_algos(deployment)


def _check_algos(deployment: Serving) -> Iterator[Finding]:
    release = deployment.release
    linear = {deployment.attention_algo, deployment.mlp_algo}
    experts = deployment.expert_algo if deployment.model.experts else ""
    if deployment.expert_backend == "VANILLA":  # Each of its experts is made of linear layers.
        linear, experts = {*linear, experts}, ""
    if lacking := sorted(linear - release.linear_algos - {""}):
        message = f"The PyTorch back end of {release} has no linear layer in {lacking[0][:40]}."
        yield Finding("checkpoint-format", "error", "", message, _another_format(deployment))
    elif experts and experts not in release.expert_algos:
        message = f"The PyTorch back end of {release} does not load experts in {experts[:40]}."
        yield Finding("checkpoint-format", "error", EXPERTS, message, _another_format(deployment))


def _another_format(deployment: Serving) -> str:
    """A ModelOpt export, which every release reads, in an algorithm that this GPU has kernels for."""
    sm = deployment.gpu.sm
    if sm < 89 and deployment.model.experts:
        return "Use the unquantized model. --quant_algo none shows what that needs."
    algo = NVFP4 if sm >= 100 else FP8 if sm >= 89 else "W4A16_AWQ"
    return f"Use a ModelOpt export in {algo}, or the unquantized model. --quant_algo {algo} shows what the first needs."
