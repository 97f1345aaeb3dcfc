"""Models and formats of checkpoint that the release's loader refuses or misreads."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.deployment import EXPERTS, Serving
from trtllm_lens.backends.pytorch.options import lookup
from trtllm_lens.backends.pytorch.speculation import DRAFT_TARGET
from trtllm_lens.errors import InputError
from trtllm_lens.graph.modules import DRAFT_MODULE
from trtllm_lens.ops.torch.definitions import WEIGHT_FORMATS
from trtllm_lens.results import Finding
from trtllm_lens.spec.quantization import FLAT_MODELOPT, FP8, MIXED, MODELOPT_KEY, NVFP4

_FIRST_GROUP = "group_0"
# llm_utils.py looks only at the number of bits.
_MISREAD = {"compressed-tensors W8A8 INT8": " The loader takes its integers for FP8."}


def check_format(deployment: Serving) -> Iterator[Finding]:
    quantization = deployment.quantization
    if quantization.format in (MODELOPT_KEY, FLAT_MODELOPT) and not (quantization.stated.algo or quantization.own):
        # llm_utils.py, which reads no draft model's.
        message = "hf_quant_config.json has no quant_algo, and the loader stops at that."
        fix = "Remove the file. For a quantized KV cache alone, set kv_cache_config.dtype in the YAML file."
        yield Finding("checkpoint-format", "error", "", message, fix)
    else:
        yield from _check_model(deployment, _another_format(deployment))
    yield from _check_draft(deployment)


def _check_draft(deployment: Serving) -> Iterator[Finding]:
    """A rank takes a draft model of an unknown format for unquantized, so only weights in that format stop it.

    A head such as Eagle3's may have plain weights under its target's config.
    """
    speculation = deployment.speculation
    if speculation.model_config is None or not speculation.has_model:
        return
    try:
        draft = deployment.of_draft(speculation.model_config)
    except InputError:  # It is not drawn either, and that is told with this reason.
        return
    load_formats = (lookup(deployment.stated, key, "") for key in ("load_format", "speculative_config.load_format"))
    is_sure = speculation.kind == DRAFT_TARGET and "dummy" not in (str(name).lower() for name in load_formats)
    fix = "Set speculative_config.speculative_model to an unquantized draft model, or to a ModelOpt export."
    for found in _check_model(draft, fix):
        message = f"In the draft model {speculation.model_name}: {found.message}"
        yield replace(found, module=DRAFT_MODULE, message=message, severity=found.severity if is_sure else "warning")


def _check_model(deployment: Serving, another: str) -> Iterator[Finding]:
    """`another` is the fix that names another format."""
    quantization, release = deployment.quantization, deployment.release
    if not quantization.format:
        return
    if quantization.format not in release.checkpoint_formats:
        message = (
            f"The checkpoint's quantization_config is {quantization.format}, which the PyTorch back end of {release} "
            f"does not load.{_MISREAD.get(quantization.format, '')}"
        )
        yield Finding("checkpoint-format", "error", "", message, another)
    elif quantization.groups and _FIRST_GROUP not in quantization.groups and not release.reads_any_group:
        own = quantization.groups[0][:40]
        message = f"{release} reads only {_FIRST_GROUP} of compressed-tensors' config_groups, and this one is {own}."
        yield Finding("checkpoint-format", "error", "", message, f"Rename {own} to {_FIRST_GROUP} in config.json.")
    elif quantization.stated.algo == MIXED and not quantization.own:
        message = "The checkpoint mixes algorithms, and neither hf_quant_config.json nor quant_cfg.json lists them."
        yield Finding("checkpoint-format", "error", "", message, "Put the export's quant_cfg.json beside config.json.")
    else:
        yield from _check_group_sizes(deployment)
        if release.lists_every_algo:
            yield from _check_algos(deployment, another)


def _check_group_sizes(deployment: Serving) -> Iterator[Finding]:
    """Only the integer formats read group_size (linear.py). The tensors may be right all the same."""
    quantization = deployment.quantization
    for algo, size in dict.fromkeys((quantization.stated, *quantization.own.values())):
        form = WEIGHT_FORMATS.get(algo)
        if form and form.scale and form.columns and size not in (0, form.columns):
            message = (
                f"The checkpoint's group_size is {size}, and {deployment.release} gives {algo} a scale for every "
                f"{form.columns} values whatever that says. Scales for groups of {size} do not load."
            )
            yield Finding("checkpoint-format", "warning", "", message, f"Export it with group_size {form.columns}.")


def _check_algos(deployment: Serving, another: str) -> Iterator[Finding]:
    release = deployment.release
    linear = {deployment.attention_algo, deployment.mlp_algo}
    experts = deployment.expert_algo if deployment.model.experts else ""
    if deployment.expert_backend == "VANILLA":  # Each of its experts is made of linear layers.
        linear, experts = {*linear, experts}, ""
    if lacking := sorted(linear - release.linear_algos - {""}):
        message = f"The PyTorch back end of {release} has no linear layer in {lacking[0][:40]}."
        yield Finding("checkpoint-format", "error", "", message, another)
    elif experts and experts not in release.expert_algos:
        message = f"The PyTorch back end of {release} does not load experts in {experts[:40]}."
        yield Finding("checkpoint-format", "error", EXPERTS, message, another)


def _another_format(deployment: Serving) -> str:
    """A ModelOpt export, which every release reads, in an algorithm that this GPU has kernels for."""
    sm = deployment.gpu.sm
    if sm < 89 and deployment.model.experts:
        return "Use the unquantized model. --quant_algo none shows what that needs."
    algo = NVFP4 if sm >= 100 else FP8 if sm >= 89 else "W4A16_AWQ"
    return f"Use a ModelOpt export in {algo}, or the unquantized model. --quant_algo {algo} shows what the first needs."
