"""The few compiled names whose behaviour matters while a model runs."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from types import SimpleNamespace
from typing import Any

import torch

from trtllm_lens.headless.imports import StrEnum
from trtllm_lens.headless.recording.meta_device import MetaDevice

ATTENTION = "thop.attention"

_BINDINGS = "tensorrt_llm.bindings"
_POOL_TYPES = {"BF16": torch.bfloat16, "HALF": torch.float16, "FP8": torch.float8_e4m3fn}


class PagedPool:
    """The compiled KV cache, as far as a forward pass asks it anything. Every request has the first blocks."""

    num_pools = 1

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.max_blocks_per_seq = -(-settings["max_sequence_length"] // settings["tokens_per_block"])
        self.tokens_of_a_request = 1
        self._blocks = next(iter(settings["blocks_per_window"].values()))[0]
        self._pools: dict[str, torch.Tensor] = {}

    def allocate_pools(self, *args: Any) -> None:
        pass

    def copy_batch_block_offsets(self, *args: Any) -> None:
        pass

    def get_block_pool_pointers(self) -> torch.Tensor:
        return torch.zeros(1, 2, dtype=torch.int64)

    def get_block_scale_pool_pointers(self) -> torch.Tensor:
        return torch.zeros(0, dtype=torch.int64)

    def get_layer_to_pool_mapping(self) -> torch.Tensor:
        return torch.zeros(len(self.settings["num_kv_heads_per_layer"]), 2, dtype=torch.int32)

    def get_batch_cache_block_ids(self, requests: list[int], window: int) -> list[list[list[int]]]:
        blocks = -(-self.tokens_of_a_request // self.settings["tokens_per_block"])
        return [[list(range(blocks))] for _ in requests]

    def get_indexer_k_cache_pool_data(self, layer: int) -> torch.Tensor:
        size = self.settings["tokens_per_block"] * self.index_bytes
        return self._pool(f"index {layer}", (self._blocks, size), torch.uint8)

    def get_unique_primary_pool(self) -> torch.Tensor:
        heads = self.settings["num_kv_heads_per_layer"]
        size = heads[0] * self.settings["tokens_per_block"] * self.settings["size_per_head"]
        dtype = _POOL_TYPES[self.settings["dtype"].__name__]
        return self._pool("latent", (self._blocks, len(heads), 1, size), dtype)

    def _pool(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """It is there before the step, so making it is no call of the step's."""
        if name not in self._pools:
            self._pools[name] = MetaDevice.fresh(shape, dtype)
        return self._pools[name]

    @property
    def index_bytes(self) -> int:
        """What the indexer of sparse attention keeps of a token: FP8 values, and a float32 scale for each group."""
        width: int = self.settings.get("indexer_k_cache_index_head_dim", 0)
        return width + width // int(self.settings.get("indexer_k_cache_quant_block_size", 1)) * 4


class _FilledStruct:
    """A compiled struct that is only filled in and passed on."""

    def __init__(self, *args: Any, **fields: Any) -> None:
        vars(self).update(fields)


def binding_names(device: MetaDevice) -> dict[str, Any]:
    def attention(*args: Any, **kwargs: Any) -> None:
        caller = sys._getframe(1)
        arguments = dict(zip(_argument_names(caller.f_code.co_filename, len(args)), args, strict=True)) | kwargs
        written = [name for name in ("output", "output_sf") if arguments.get(name) is not None]
        device.note(ATTENTION, arguments, written)

    return {
        "strenum.StrEnum": StrEnum,
        f"{_BINDINGS}.BuildInfo.ENABLE_MULTI_DEVICE": True,
        f"{_BINDINGS}.internal.thop.attention": attention,
        f"{_BINDINGS}.internal.batch_manager.KVCacheManager": PagedPool,
        f"{_BINDINGS}.internal.batch_manager.KVCacheEventManager": _FilledStruct,
        f"{_BINDINGS}.internal.batch_manager.TempAttentionWindowInputs": _FilledStruct,
        "tensorrt_llm.tools.layer_wise_benchmarks.get_calibrator": lambda: SimpleNamespace(
            init=lambda *args, **kwargs: None,
            maybe_wrap_model=lambda model: model,
            maybe_collect_or_replay_slots=lambda slots, chosen: chosen,
        ),
    }


@functools.cache
def _argument_names(file: str, count: int) -> list[str]:
    """The binding takes its arguments by position, and they differ by release. Its caller's variables name them."""
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.Call) and len(node.args) == count and ast.unparse(node.func).endswith("attention"):
            names = [_variable(argument) for argument in node.args]
            return [name if name and name not in names[:at] else f"argument_{at}" for at, name in enumerate(names)]
    return [f"argument_{at}" for at in range(count)]


def _variable(node: ast.expr) -> str:
    if isinstance(node, ast.IfExp):
        return _variable(node.orelse)
    if isinstance(node, ast.Call) and node.args:
        return _variable(node.args[0])
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
