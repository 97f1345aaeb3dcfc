"""The options of `trtllm-serve` that the checks and the memory depend on, typed and nested as in its YAML file.

Which values a release takes is for keys.py to say.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from trtllm_lens.spec.deployment import DEFAULT_KV_FRACTION, CacheSettings, Limits
from trtllm_lens.spec.parallelism import Parallelism
from trtllm_lens.spec.validation import Count, Fraction, RankCount, Size, convert

DEFAULT_MAX_BATCH_SIZE = 2048
DEFAULT_MAX_NUM_TOKENS = 8192
ATTENTION_BACKENDS = ("TRTLLM", "FLASHINFER", "FLASHINFER_STAR_ATTENTION", "VANILLA")

_Counts = Annotated[
    tuple[Count, ...], Meta(min_length=1, description="a list of whole numbers from 1, such as [512, 4096]")
]
OPEN_SIZES = ("moe_tensor_parallel_size", "moe_expert_parallel_size", "moe_cluster_parallel_size")


class KvCacheOptions(Struct, frozen=True):
    free_gpu_memory_fraction: Fraction | None = None  # resource_manager.py asserts that it is under 1.
    dtype: str = "auto"
    max_tokens: Count | None = None
    max_gpu_total_bytes: Annotated[int, Meta(ge=0, le=2**62)] = 0
    max_attention_window: _Counts | None = None
    enable_block_reuse: bool = True
    tokens_per_block: Count = 32
    use_kv_cache_manager_v2: bool | Literal["auto"] = "auto"
    mamba_ssm_cache_dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"


class LoadBalancerOptions(Struct, frozen=True):
    num_slots: Size | None = None
    initial_global_assignments: dict[str, tuple[Size, ...]] | None = None


class MoeOptions(Struct, frozen=True):
    backend: str = "AUTO"
    max_num_tokens: Count | None = None
    load_balancer: LoadBalancerOptions | str | None = None  # Text names a file.


class SpeculativeOptions(Struct, frozen=True):
    decoding_type: Annotated[str, Meta(min_length=1, description="MTP, Eagle3, NGram or DraftTarget")]
    num_nextn_predict_layers: Count | None = None
    max_draft_len: Size | None = None
    max_total_draft_tokens: Size | None = None
    speculative_model: str | None = None
    speculative_model_dir: str | None = None
    use_mtp_vanilla: bool = False
    eagle_choices: tuple[tuple[int, ...], ...] | str | None = None
    use_dynamic_tree: bool | None = None
    dynamic_tree_max_topK: Count | None = None
    eagle3_layers_to_capture: tuple[int, ...] | None = None


class Options(Struct, frozen=True):
    tensor_parallel_size: RankCount = 1
    pipeline_parallel_size: RankCount = 1
    context_parallel_size: RankCount = 1
    moe_tensor_parallel_size: RankCount | None = None
    moe_expert_parallel_size: RankCount | None = None
    moe_cluster_parallel_size: RankCount | None = None
    gpus_per_node: RankCount | None = None
    pp_partition: _Counts | None = None
    enable_attention_dp: bool = False
    max_batch_size: Count | None = None
    max_num_tokens: Count | None = None
    max_seq_len: Count | None = None
    max_beam_width: Count | None = None
    enable_chunked_prefill: bool = False
    disable_mm_encoder: bool = False
    attn_backend: str = "TRTLLM"
    kv_cache_config: KvCacheOptions = KvCacheOptions()
    moe_config: MoeOptions = MoeOptions()
    speculative_config: SpeculativeOptions | None = None
    model_kwargs: dict[str, Any] | None = None
    env_overrides: dict[str, Any] | None = None

    @property
    def attention_backend(self) -> str:
        """`get_attention_backend` takes any name that it does not know for TRTLLM."""
        return self.attn_backend.upper() if self.attn_backend.upper() in ATTENTION_BACKENDS else "TRTLLM"

    @property
    def speculation(self) -> str:
        return self.speculative_config.decoding_type if self.speculative_config else ""

    def parallelism(self, node_size: int) -> Parallelism:
        """`node_size` is that of the machine, which the server counts for itself where it is not told."""
        return Parallelism(
            tp_size=self.tensor_parallel_size,
            pp_size=self.pipeline_parallel_size,
            cp_size=self.context_parallel_size,
            moe_tp_size=self.moe_tensor_parallel_size or 0,
            moe_ep_size=self.moe_expert_parallel_size or 0,
            moe_cluster_size=self.moe_cluster_parallel_size or 1,
            gpus_per_node=self.gpus_per_node or node_size,
            pp_partition=self.pp_partition or (),
            enable_attention_dp=self.enable_attention_dp,
        )

    @property
    def cache(self) -> CacheSettings:
        cache = self.kv_cache_config
        return CacheSettings(
            fraction=cache.free_gpu_memory_fraction or DEFAULT_KV_FRACTION,
            tokens_per_block=cache.tokens_per_block,
            max_tokens=cache.max_tokens or 0,
            max_bytes=cache.max_gpu_total_bytes,
        )

    def limits(self, longest: int, draft_tokens: int) -> Limits:
        """model_engine.py lowers a max_seq_len that is over the model's `longest`, and the tokens to a full batch's."""
        batch, length = self.max_batch_size or DEFAULT_MAX_BATCH_SIZE, min(self.max_seq_len or longest, longest)
        return Limits(
            max_batch_size=batch,
            max_num_tokens=min(self.max_num_tokens or DEFAULT_MAX_NUM_TOKENS, length * batch),
            max_seq_len=length,
            max_beam_width=self.max_beam_width or 1,
            max_draft_len=draft_tokens,
        )


def read_options(stated: Mapping[str, Any], origin: str) -> Options:
    """Raises InputError for a value that TensorRT-LLM's own reading would refuse too. A size of -1 is left open."""
    values = {name: value for name, value in stated.items() if not (name in OPEN_SIZES and value == -1)}
    options: Options = convert(values, Options, origin)
    return options


def lookup(options: Mapping[str, Any], key: str, default: Any = None) -> Any:
    value: Any = options
    for name in key.split("."):
        if not isinstance(value, Mapping) or name not in value:
            return default
        value = value[name]
    return value


def with_options(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Each change stands under its key, with a dot for each level. None removes the key."""
    result = copy.deepcopy(dict(options))
    for key, value in changes.items():
        *groups, name = key.split(".")
        holder = result
        for group in groups:
            holder[group] = holder.get(group) or {}
            holder = holder[group]
        if value is None:
            holder.pop(name, None)
        else:
            holder[name] = value
    return result


def spelled(value: Any) -> str:
    """A value as YAML takes it."""
    return value[:60] if isinstance(value, str) else json.dumps(value)[:60]


def dotted_keys(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        yield from (f"{name}.{key}" for key in value) if isinstance(value, dict) else [name]


def flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    """Each value under its key, with a dot for each level."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping) and value:
            flat |= {f"{name}.{key}": inner for key, inner in flattened(value).items()}
        else:
            flat[name] = value
    return flat
