"""What a shard that does not fit was converted for: the nearby configuration whose tensors it does have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trtllm_lens.backends.tensorrt.checkpoint.loader import Tensors, faults
from trtllm_lens.backends.tensorrt.config.conversion import NO_QUANTIZATION, OPTIONS, reconverted
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import DTYPES, PretrainedConfig
from trtllm_lens.errors import LensError
from trtllm_lens.graph.modules import stack_number
from trtllm_lens.spec.validation import MAX_LAYERS

Needs = Callable[[PretrainedConfig], Tensors]
Changes = Mapping[str, Any]


_MOST_CHANGES = 4
_USUAL_TP_SIZES = (1, 2, 4, 8, 16, 32)
_GROUP_SIZES = (32, 64, 128)
_TOPICS = {
    "tp_size": "TP size",
    "pp_size": "PP size",
    "moe_ep_size": "expert parallelism",
    "dtype": "type",
    "quant_algo": "quantization",
    "kv_cache_quant_algo": "KV cache quantization",
    "group_size": "group size",
    "vocab_size": "vocabulary",
    "num_hidden_layers": "number of blocks",
    "use_parallel_embedding": "embedding layout",
    "embedding_sharding_dim": "embedding layout",
}


@dataclass(frozen=True)
class Diagnosis:
    """`changes` make the config fit the shard. `current` has the config's own value for each."""

    changes: Changes
    current: Changes

    def __str__(self) -> str:
        topics = " and ".join(dict.fromkeys(_TOPICS[name] for name in self.changes))
        values = "; ".join(
            f"{name} {_shown(value)}, not {_shown(self.current[name])}" for name, value in self.changes.items()
        )
        return f"The tensors fit a checkpoint converted for another {topics}: {values}."

    @property
    def fix(self) -> str:
        values = " and ".join(f"{name} {_shown(value)}" for name, value in self.changes.items())
        return f"Use {values}, or convert the checkpoint again for the configuration that you want."


def diagnose(stored: Tensors, config: PretrainedConfig, needs: Needs, shard_count: int) -> Diagnosis | None:
    """`config` has the shard's rank. None unless the changes, tried on the whole shard, leave no fault."""
    blocks = len(set(map(stack_number, stored)) - {None})
    # Blocks are alike, so the search builds only the first.
    sample = {name: tensor for name, tensor in stored.items() if stack_number(name) in (None, 0)}

    def misfit(changes: Changes) -> float:
        stages = changes.get("pp_size", config.mapping.pp_size)
        return _misfit(sample, config, {**changes, "num_hidden_layers": stages}, needs)

    current = _current(config)
    candidates = [
        change for change in _candidates(stored, config, blocks, shard_count) if not change.items() <= current.items()
    ]
    changes: Changes = {}
    least = misfit(changes)
    for _ in range(_MOST_CHANGES):
        if least == 0:
            break
        scored = [(misfit({**changes, **change}), change) for change in candidates]
        score, best = min(scored, key=lambda pair: pair[0], default=(least, {}))
        if score >= least:
            return None
        least, changes = score, {**changes, **best}
    stages = changes.get("pp_size", config.mapping.pp_size)
    share, left = divmod(config.num_hidden_layers, stages)
    is_its_share = blocks == share or (left and blocks == share + 1 and not config.release.drops_leftover_blocks)
    if 0 < blocks * stages <= MAX_LAYERS and not is_its_share:
        changes = {**changes, "num_hidden_layers": blocks * stages}
    changes = {name: value for name, value in changes.items() if value != current[name]}
    return Diagnosis(changes, current) if changes and _misfit(stored, config, changes, needs) == 0 else None


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _current(config: PretrainedConfig) -> Changes:
    fields = config.to_dict()
    flat = {**fields, **fields["mapping"], **fields["quantization"]}
    return {name: NO_QUANTIZATION if flat[name] is None else flat[name] for name in _TOPICS}


def _candidates(stored: Tensors, config: PretrainedConfig, blocks: int, shard_count: int) -> Iterator[Changes]:
    """Of candidates that fit equally well, the earlier one wins."""
    tp_sizes = sorted({*_USUAL_TP_SIZES, shard_count})
    stages = config.num_hidden_layers // blocks if blocks else 0
    for tp_size in tp_sizes:
        yield {"tp_size": tp_size}
        yield {"moe_ep_size": tp_size}
    if stages and config.num_hidden_layers // stages == blocks:
        yield {"pp_size": stages}
        yield from ({"tp_size": tp_size, "pp_size": stages} for tp_size in tp_sizes)
    yield from ({"dtype": dtype} for dtype in DTYPES)
    yield from ({"quant_algo": algo} for algo in (NO_QUANTIZATION, *config.release.quant_algos) if algo != "NO_QUANT")
    yield from ({"kv_cache_quant_algo": algo} for algo in (NO_QUANTIZATION, *config.release.kv_cache_quant_algos))
    yield from ({"group_size": size} for size in _GROUP_SIZES)
    yield {"use_parallel_embedding": False}
    yield from ({"use_parallel_embedding": True, "embedding_sharding_dim": dim} for dim in (0, 1))
    for name in ("transformer.vocab_embedding.weight", "lm_head.weight"):
        if name in stored and stored[name].shape:
            rows = stored[name].shape[0]
            yield from ({"vocab_size": rows * shards} for shards in (1, config.mapping.tp_size))


def _misfit(stored: Tensors, config: PretrainedConfig, changes: Changes, needs: Needs) -> float:
    """How far the shard is from the changed config. A wrong name weighs most, so that quantization settles first."""
    try:
        fields = {name: value for name, value in changes.items() if name not in OPTIONS}
        changed = PretrainedConfig.from_fields(
            ConfigFields(config.to_dict() | fields, "config", release=config.release)
        )
        changed = reconverted(changed, {name: value for name, value in changes.items() if name in OPTIONS})
        needed = needs(changed.for_rank(config.mapping.rank))
    except LensError:
        return float("inf")
    weights = {"missing": 8, "unexpected": 8, "shape": 2, "dtype": 1}
    return sum(weights[fault.kind] for fault in faults(stored, needed, changed))
