"""Sizes that do not divide among the ranks, and shards that a quantized format or its kernel cannot take."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.deployment import ATTENTION, EXPERTS, MIXER, MLP, Serving
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block
from trtllm_lens.ops import OpKind, fields_of, operator_of
from trtllm_lens.ops.torch.definitions import WEIGHT_FORMATS
from trtllm_lens.results import Finding
from trtllm_lens.spec.quantization import BLOCK_FP8, NVFP4

_BLOCK = 128
_PAIRS = ("uint8", "fp4x2")  # The types in which a GEMM is given two FP4 values to an element.
_SHARED = "the shared expert's width"
_BLOCKS = (_BLOCK, "block FP8 has one scale for 128 channels, and the loader deals out whole scales")  # linear.py
_NVFP4_SCALES = (16, "NVFP4 has one scale for 16 channels")
# What the width of a linear layer's input must be a multiple of, and why, by the kind of its GEMM.
_GEMM_MULTIPLES = {
    "W4A16_NVFP4": _NVFP4_SCALES,  # It runs no FP4 GEMM.
    "fp8_block": _BLOCKS,
    "nvfp4": (32, "the FP4 GEMM takes two groups of 16 at a time"),  # thop/fp4Gemm.cpp
    "nvfp4_fp8": (32, "it has one scale for 32 channels"),  # linear.py
    "mxfp4": (32, "it has one scale for 32 channels"),
    "fp8": (16, "the FP8 GEMM reads rows of 16 bytes"),  # thop/cublasScaledMM.cpp
}
# The same for an expert's. MXFP4's weights are padded to fit (fused_moe/quantization.py).
_EXPERT_MULTIPLES = {
    BLOCK_FP8: _BLOCKS,
    NVFP4: _NVFP4_SCALES,
    "W4A8_AWQ": (_BLOCK, "it has one scale for 128 channels"),
    "FP8": (16, "the expert GEMM reads rows of 16 bytes"),  # moe_kernels.cu
    "": (8, "the expert GEMM reads rows of 16 bytes"),
}


def check_layout(deployment: Serving) -> Iterator[Finding]:
    """What mapping.py refuses, and stages with no block."""
    parallelism = deployment.parallelism
    blocks = deployment.model.blocks
    split, shared_out = parallelism.expert_split
    if parallelism.cp_size == 1 and split * shared_out * parallelism.moe_cluster_size != parallelism.tp_size:
        given = {"ep_size": parallelism.moe_ep_size, "moe_tensor_parallel_size": parallelism.moe_tp_size}
        if parallelism.moe_cluster_size > 1:
            given["moe_cluster_parallel_size"] = parallelism.moe_cluster_size
        sizes = [f"{name} {size}" for name, size in given.items() if size]
        verb = "multiply to" if parallelism.moe_ep_size and parallelism.moe_tp_size else "divide"
        message = (
            f"The experts use the tensor-parallel ranks: {' × '.join(sizes)} must {verb} tp_size {parallelism.tp_size}."
        )
        yield Finding("expert-layout", "error", "", message)
    stages = parallelism.pp_partition
    if stages and blocks and (len(stages), sum(stages)) != (parallelism.pp_size, blocks):
        message = (
            f"pp_partition has {len(stages)} stages and {sum(stages)} blocks. "
            f"pp_size is {parallelism.pp_size}, and the model has {blocks} blocks."
        )
        yield Finding("stage-layout", "error", "", message)
    elif 0 < blocks < parallelism.pp_size:
        message = f"pp_size {parallelism.pp_size} is more than the model's {blocks} blocks, so a stage has none."
        yield Finding("too-many-stages", "error", "", message)


def check_attention_shards(deployment: Serving) -> Iterator[Finding]:
    model, ranks = deployment.model, deployment.parallelism.attention_ranks
    if model.heads % ranks:  # modules/attention.py
        message = f"{model.heads} attention heads do not divide by tp_size {ranks}."
        yield Finding("heads-not-divisible", "error", ATTENTION, message)
    elif model.latent:
        return
    elif model.kv_heads % ranks and ranks % model.kv_heads:  # `duplicate_kv_weight` in modeling_utils.py
        message = (
            f"{model.kv_heads} KV heads and tp_size {ranks}: one must divide the other, or the weights do not load."
        )
        yield Finding("kv-heads-not-divisible", "error", ATTENTION, message)


def check_mlp_shards(deployment: Serving) -> Iterator[Finding]:
    model = deployment.model
    for name, width, is_shared in (("intermediate_size", model.mlp_width, False), (_SHARED, model.shared_width, True)):
        if width % (ranks := deployment.mlp_ranks(width, is_shared)):
            message = f"{name} {width} does not divide by tp_size {ranks}."
            yield Finding("intermediate-not-divisible", "error", MLP, message)


def check_gemms(facts: Facts, deployment: Serving) -> Iterator[Finding]:
    """Each quantized GEMM of a network, by the width of its input. Its weight may be padded, and that is not."""
    for index, module, width, kind in facts.kept(_quantized_gemms, lambda: list(_quantized_gemms(facts))):
        for finding in _check_gemm(deployment, module, width, kind):
            yield replace(finding, layers=(index,))


def _quantized_gemms(facts: Facts) -> Iterator[tuple[int, str, int, str]]:
    """Each one's layer, module, width and kind."""
    network = facts.network
    for index in facts.of_kind(OpKind.GEMM):
        layer = network.layers[index]
        fields = fields_of(layer)
        precision = operator_of(layer).precision or getattr(fields, "precision", "")
        given = network.tensors[layer.inputs[0] or 0]
        if precision and given.shape and given.shape[-1] > 0:
            algo = "W4A16_AWQ" if hasattr(type(fields), "group_size") else getattr(fields, "quant_algo", "")
            width = given.shape[-1] * (2 if given.dtype in _PAIRS else 1)
            yield index, any_block(layer.module), width, _gemm_kind(algo, precision)


def foresee_gemms(deployment: Serving) -> Iterator[Finding]:
    """The same for the GEMMs that the config foretells, where there is no network."""
    model, dense, shared = deployment.model, deployment.model.mlp_width, deployment.model.shared_width
    attention = 0 if model.latent else model.heads * model.head_size
    for module, width, ranks, algo in (
        (f"{ATTENTION}.o_proj", attention, deployment.parallelism.attention_ranks, deployment.attention_algo),
        (f"{MLP}.down_proj", dense, deployment.mlp_ranks(dense, False), deployment.mlp_algo),
        (f"{MLP}.shared_experts.down_proj", shared, deployment.mlp_ranks(shared, True), deployment.shared_expert_algo),
    ):
        if algo in WEIGHT_FORMATS and width % ranks == 0:
            yield from _check_gemm(deployment, module, width // ranks, _gemm_kind(algo, WEIGHT_FORMATS[algo].precision))


def _gemm_kind(algo: str, precision: str) -> str:
    """Its precision, unless its algorithm has a rule of its own."""
    if algo.endswith("_AWQ"):
        return "awq"
    return algo if algo in _GEMM_MULTIPLES else precision


def _check_gemm(deployment: Serving, module: str, width: int, kind: str) -> Iterator[Finding]:
    """`width` is that of the GEMM's input on one rank. A matrix that is not split may end in a part of a block."""
    multiple, reason = _GEMM_MULTIPLES.get(kind, (1, ""))
    if kind == "awq":
        multiple = deployment.quantization.group_size or _BLOCK
        reason = f"AWQ has one scale for {multiple} channels"
    ranks = deployment.parallelism.attention_ranks
    if width % multiple and (ranks > 1 or kind != "fp8_block"):
        message = f"At tp_size {ranks} a rank's input is {width} wide, which is no multiple of {multiple}: {reason}."
        yield Finding("quantized-shard", "error", module, message)


def check_expert_shards(deployment: Serving) -> Iterator[Finding]:
    parallelism = deployment.parallelism
    model, algo = deployment.model, deployment.expert_algo
    split, shared_out = parallelism.expert_split
    if not (model.experts and split and shared_out) or parallelism.tp_size % (split * shared_out):
        return
    if model.experts % shared_out and deployment.load_balancer is None:  # fused_moe/interface.py
        message = f"{model.experts} experts do not divide by ep_size {shared_out}."
        yield Finding("experts-not-divisible", "error", EXPERTS, message)
    if split == 1 or algo not in _EXPERT_MULTIPLES:
        return
    multiple, reason = _EXPERT_MULTIPLES[algo]
    if algo == NVFP4 and deployment.expert_backend == "TRTLLM":
        return  # It can pad the experts before it splits them.
    each = f"Each expert is {model.expert_width} wide, and is split over {split} ranks"
    if model.expert_width % split:
        yield Finding("intermediate-not-divisible", "error", EXPERTS, f"{each}, which do not divide that.")
    elif (shard := model.expert_width // split) % multiple and (algo or deployment.expert_backend == "CUTLASS"):
        message = f"{each}. A shard of {shard} is no multiple of {multiple}: {reason}."
        yield Finding("quantized-shard" if algo else "kernel-alignment", "error", EXPERTS, message)


def check_recurrent_shards(deployment: Serving) -> Iterator[Finding]:
    """mamba_cache_manager.py asserts it of the heads. mamba2_mixer.py rounds the groups down, and fails later."""
    recurrence, ranks = deployment.model.recurrence, deployment.parallelism.attention_ranks
    if recurrence and (recurrence.heads % ranks or recurrence.groups % ranks):
        sizes = f"{recurrence.heads} heads in {recurrence.groups} groups"
        yield Finding(
            "heads-not-divisible", "error", MIXER, f"The mixer's {sizes} must both divide by tp_size {ranks}."
        )
