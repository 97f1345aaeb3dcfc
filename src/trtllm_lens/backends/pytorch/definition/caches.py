"""What TensorRT-LLM would keep between steps for each of a rank's blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.speculation import EAGLE3, MTP
from trtllm_lens.graph.modules import block_number
from trtllm_lens.graph.network import Cache, Layer
from trtllm_lens.ops.torch import definitions
from trtllm_lens.spec.validation import MAX_LAYERS

_FP4_GROUP = 16
_INDEX_GROUP, _INDEX_SCALE_BYTES = 128, 4  # The indexer's keys are FP8, with a float32 scale for each group.
_RECURRENT = (definitions.STATE_SPACE_SCAN, definitions.GATED_DELTA_RULE)


def find_caches(layers: Sequence[Layer], dtype: str, state_dtype: str) -> Iterator[Cache]:
    attentions = [layer for layer in layers if layer.type == definitions.ATTENTION]
    is_compressed = any("compression" in layer.attrs for layer in attentions)
    for layer in layers:
        attrs = layer.attrs
        if layer.type == definitions.ATTENTION:
            yield from _of_attention(layer, is_compressed)
        elif layer.type == definitions.CAUSAL_CONV:
            yield Cache(_block(layer), "conv", dtype, (attrs["channels"], attrs["kernel"] - 1), "request")
        elif layer.type in _RECURRENT:
            shape = attrs["num_heads"], attrs["head_size"], attrs["state_size"]
            yield Cache(_block(layer), "ssm", state_dtype, shape, "request")


def with_draft_runs(caches: tuple[Cache, ...], blocks: int, deployment: Serving) -> tuple[Cache, ...]:
    """Some releases reserve a block's cache for each run of MTP or Eagle3. The target has so many `blocks`."""
    speculation, drafts = deployment.speculation, sorted({cache.block for cache in caches if cache.block >= blocks})
    if not (drafts and deployment.release.caches_each_draft_run and speculation.kind in (MTP, EAGLE3)):
        return caches
    last = [cache for cache in caches if cache.block == drafts[-1]]
    more = range(1, min(speculation.runs, MAX_LAYERS) - len(drafts) + 1)
    return (*caches, *(replace(cache, block=cache.block + step) for step in more for cache in last))


def _block(layer: Layer) -> int:
    return block_number(layer.module) or 0


def _of_attention(layer: Layer, is_compressed: bool) -> Iterator[Cache]:
    """A model that compresses its past keeps whole tokens only for its window, a fixed amount for each request."""
    attrs, block = layer.attrs, _block(layer)
    stored, window, every = attrs["cache_dtype"], attrs.get("window") or attrs.get("chunk"), attrs.get("compression", 1)
    heads, size, value_size = attrs["num_kv_heads"], attrs["head_size"], attrs["v_head_size"]
    if not attrs.get("writes_cache"):
        return
    if rank := attrs.get("kv_lora_rank"):
        kind, shape = "latent", (1, 1, rank + attrs["qk_rope_head_dim"])
    elif attrs.get("keys_are_values"):
        kind, shape = "kv", (1, heads, size)
    else:
        kind, shape = "kv", (2, heads, size) if size == value_size else (1, heads, size + value_size)
    if is_compressed and window:
        yield Cache(block, kind, stored, (window, *shape), "request")
    else:
        yield Cache(block, kind, stored, shape, "token", window)
        if stored == "fp4":
            yield Cache(block, "scale", "fp8", (*shape[:-1], -(-shape[-1] // _FP4_GROUP)), "token", window)
    if width := attrs.get("compressed_width"):
        yield Cache(block, "latent", stored, (1, 1, -(-width // every)), "token")
    if width := attrs.get("index_width"):
        entry = width + -(-width // _INDEX_GROUP) * _INDEX_SCALE_BYTES
        yield Cache(block, "index", "uint8", (-(-entry // every),), "token")
