"""What one rank of the PyTorch back end keeps on its GPU. docs/checks.md gives the method."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from trtllm_lens.backends.pytorch.deployment import MIXER, Serving
from trtllm_lens.backends.pytorch.expert_exchange import all_to_all_bytes, expert_split
from trtllm_lens.backends.pytorch.omissions import find_omissions
from trtllm_lens.backends.pytorch.transceiver import Transceiver
from trtllm_lens.dtypes import DTYPE_BITS, byte_size
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network, Tensor
from trtllm_lens.graph.totals import totals
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.torch import definitions
from trtllm_lens.printable import format_bytes
from trtllm_lens.results import ENCODERS, NCCL, CachePool, Finding, Memory, MemoryPart
from trtllm_lens.spec.gpus import Gpu

_ITEM = 2  # The bytes of an activation, in the 16-bit types that the kernels take.
_LOGIT = 4
_RECURRENT = ("conv", "ssm")
_ALL_REDUCE_BYTES = 4 * 64 << 20  # For each rank (`allocate_allreduce_fusion_workspace`, in plugin/plugin.py).
# No source gives this. It is fitted to the logs that docs/validation.md marks.
_OUTSIDE_TORCH = MemoryPart("CUDA graphs and libraries", 1280 << 20)


def measure_recorded(facts: Facts, deployment: Serving) -> Memory:
    parallelism, limits = deployment.parallelism, deployment.limits
    network = facts.network
    pools = cache_pools(network, deployment)
    sequences = limits.max_batch_size * limits.max_beam_width
    is_last_stage = network.rank // parallelism.stage_size == parallelism.pp_size - 1
    rows = min(sequences * (1 + limits.max_draft_len), deployment.limits.max_num_tokens)
    tokens = deployment.limits.max_num_tokens
    return Memory(
        rank=network.rank,
        weights_bytes=totals(facts).weight_bytes,
        kv_bytes_per_token=sum(pool.bytes_per_token for pool in pools),
        kv_tokens_at_max=sequences * deployment.limits.max_seq_len if pools else 0,
        kv_bytes_at_max=sequences * sum((pool.window or 0) * pool.bytes_per_token for pool in pools),
        activation_bytes=facts.kept((_peak, tokens), lambda: _peak(network, tokens)) + _workspaces(facts, deployment),
        logits_bytes=rows * deployment.model.vocab_size * _LOGIT if is_last_stage else 0,
        pools=pools,
        state_bytes=_request_bytes(network, deployment),
        buffers=(*_encoders(network, deployment), *_buffers(deployment, pools)),
        uncounted=tuple(x.what for x in find_omissions(network, deployment) if x.changes_memory),
    )


def _buffers(deployment: Serving, pools: tuple[CachePool, ...]) -> Iterator[MemoryPart]:
    parallelism, limits = deployment.parallelism, deployment.limits
    # Where each block of each sequence's keys and values lies (attention_backend/trtllm.py). The graphs have a copy.
    blocks = -(-deployment.limits.max_seq_len // deployment.cache.tokens_per_block)
    tables = 2 * len(pools) * limits.max_batch_size * limits.max_beam_width * 2 * blocks * 4
    yield MemoryPart("block tables", tables, ("max_batch_size", "max_seq_len"))
    if parallelism.tp_size > 1 and not parallelism.enable_attention_dp:
        yield MemoryPart("all-reduce buffers", _ALL_REDUCE_BYTES * parallelism.tp_size, ("tp_size",))
    yield MemoryPart("all-to-all buffers", all_to_all_bytes(deployment), ("max_num_tokens",))
    transfer = Transceiver.read(deployment.stated).buffer_bytes(pools, deployment.cache.tokens_per_block)
    yield MemoryPart("transfer buffers", transfer)
    if parallelism.world_size > 1:
        yield NCCL
    yield _OUTSIDE_TORCH


def _request_bytes(network: Network, deployment: Serving) -> int:
    """What is reserved for a full batch. A window of keys and values needs no copy for a draft token."""
    total = 0
    for cache in network.caches:
        if cache.per == "request":
            slots = state_slots(deployment) if cache.kind in _RECURRENT else deployment.limits.max_batch_size
            total += slots * byte_size(cache.dtype, cache.shape)
    return total


def state_slots(deployment: Serving) -> int:
    """A state for each request, and with speculation one more for each token of a step (mamba_cache_manager.py)."""
    limits = deployment.limits
    options = deployment.options
    return limits.max_batch_size * (limits.max_draft_len + 2 if options.speculation else 1)


def predicted_state_bytes(deployment: Serving) -> int:
    """The recurrent state of an average stage, from the config alone."""
    parallelism, recurrence = deployment.parallelism, deployment.model.recurrence
    if not recurrence:
        return 0
    shape = recurrence.heads, recurrence.head_size, recurrence.state_size
    scan = byte_size(deployment.state_dtype or "bfloat16", shape)
    block = scan + recurrence.conv_width * (recurrence.kernel - 1) * _ITEM
    return (
        len(recurrence.blocks) * block * state_slots(deployment) // (parallelism.attention_ranks * parallelism.pp_size)
    )


def cache_pools(network: Network, deployment: Serving) -> tuple[CachePool, ...]:
    """A pool for each window. The model's own window saves nothing, unless the release follows it."""
    longest, follows_windows = deployment.limits.max_seq_len, deployment.follows_windows
    windows = deployment.options.kv_cache_config.max_attention_window or (longest,)
    pools: Counter[int] = Counter()
    for cache in network.caches:
        if cache.per == "token":
            window = cache.window if follows_windows else windows[cache.block % len(windows)]
            pools[min(window or longest, longest)] += byte_size(cache.dtype, cache.shape)
    return tuple(CachePool(window, size) for window, size in sorted(pools.items()) if size)


def _encoders(network: Network, deployment: Serving) -> tuple[MemoryPart, ...]:
    """Every rank loads a multimodal model's encoders, which no recording of a text step shows."""
    size = (network.build_config or {}).get("encoder_bytes")
    if isinstance(size, int) and size > 0 and not deployment.options.disable_mm_encoder:
        return (MemoryPart(ENCODERS, size),)
    return ()


def _bytes(tensor: Tensor, tokens: int) -> int:
    """In a step of so many tokens. What grows with the batch stays as recorded: the logits are counted apart."""
    dynamic = (size.factor * tokens if size.name == "num_tokens" else size.recorded for size in tensor.extents)
    values = math.prod(size for size in tensor.shape if size >= 0) * math.ceil(math.prod(dynamic))
    return values * DTYPE_BITS[tensor.dtype] // 8


def _peak(network: Network, tokens: int) -> int:
    """The most that is alive at once. PyTorch frees a tensor after its last use, and a view or a write takes none."""
    owner: dict[int, int] = {}
    spans: dict[int, list[int]] = {}
    for step, layer in enumerate(network.layers):
        held = [None if tensor is None else owner.get(tensor) for tensor in layer.inputs]
        for storage in held:
            if storage is not None:
                spans[storage][1] = step
        fresh = () if layer.view else layer.outputs[: len(layer.outputs) - len(layer.writes)]
        shared = held[:1] * len(layer.outputs) if layer.view else [held[position] for position in layer.writes]
        for tensor, storage in zip(layer.outputs[len(fresh) :], shared, strict=False):
            if storage is not None:
                owner[tensor] = storage
        # What an all-to-all delivers lies in its buffers, which are counted apart.
        if operator_of(layer).kind is not OpKind.CONSTANT and layer.type != definitions.DISPATCH:
            for tensor in fresh:
                owner[tensor], spans[tensor] = tensor, [step, step]
    changes: Counter[int] = Counter()
    for tensor, (first, last) in spans.items():
        size = _bytes(network.tensors[tensor], tokens)
        changes[first] += size
        changes[last + 1] -= size
    peak = alive = 0
    for step in sorted(changes):
        alive += changes[step]
        peak = max(peak, alive)
    return peak


def _workspaces(facts: Facts, deployment: Serving) -> int:
    """The large buffers inside kernels, which no recording sees. All blocks share each of them."""
    parallelism = deployment.parallelism
    model, options, tokens = deployment.model, deployment.options, deployment.limits.max_num_tokens
    total = 0
    if facts.of_kind(OpKind.ATTENTION):  # Q apart from K and V, for the paged kernel (attentionOp.cpp).
        total += 0 if model.latent else tokens * model.heads // parallelism.attention_ranks * model.head_size * _ITEM
    if facts.of_kind(OpKind.EXPERTS):
        # A row for each token and chosen expert, into the GEMMs and out (moe_kernels.cu).
        gathered = tokens * (parallelism.tp_size if parallelism.enable_attention_dp else 1)
        rows = min(options.moe_config.max_num_tokens or gathered, gathered) * model.top_k
        width = model.expert_width // max(expert_split(deployment)[0], 1)
        total += rows * (max(model.hidden_size, width) + max(model.hidden_size, 2 * width)) * _ITEM
    return total


def check_state_alone(deployment: Serving, gpu: Gpu) -> Iterator[Finding]:
    """For a deployment with no network, whose weights are not known."""
    batch = deployment.limits.max_batch_size
    if (state := predicted_state_bytes(deployment)) > gpu.memory_bytes:
        message = (
            f"The recurrent state alone takes {format_bytes(state)}, reserved for max_batch_size {batch}. "
            f"{gpu.name} has {format_bytes(gpu.memory_bytes)}."
        )
        fix = f"Lower --max_batch_size: each request takes {format_bytes(state // batch)}."
        yield Finding("does-not-fit", "error", MIXER, message, fix)
