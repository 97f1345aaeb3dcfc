"""A deployment's speculative decoding: its draft tokens, and the model that proposes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from trtllm_lens.backends.pytorch.options import DEFAULT_MAX_BATCH_SIZE, Options, SpeculativeOptions, lookup
from trtllm_lens.backends.pytorch.releases import ServeRelease
from trtllm_lens.spec.model import text_config
from trtllm_lens.spec.validation import MAX_LAYERS, Count, read_struct

MTP = "MTP"
EAGLE3 = "Eagle3"
DRAFT_TARGET = "DraftTarget"
DRAFT_CONFIG = "speculative_model_config"  # In a model's config, that of the draft model which the options name.

_ALIASES = {"Eagle": EAGLE3, "Draft_Target": DRAFT_TARGET}
_WITHOUT_MODEL = ("", "NGram", "AUTO", "SA", "SaveState", "UserProvided", "User_Provided", "Lookahead")
_WITHOUT_OVERLAP = ("NGram", "AUTO", "SaveState", "UserProvided", "User_Provided")  # `support_overlap_scheduler`
_ONE_MODEL = ("speculative_config.eagle3_one_model", "speculative_config.mtp_eagle_one_model")
_MTP_FIELDS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")
_UNSTATED_MTP = ("qwen3_next",)  # Their checkpoints have one such block, which their configs do not mention.


class _EagleFields(Struct, frozen=True):
    eh_proj_before_attn: bool = False


class DraftSizes(Struct, frozen=True):
    """Those of a draft model's sizes that must suit its target. Eagle3's may read hidden states of another width."""

    vocab_size: Count | None = None
    hidden_size: Count | None = None
    draft_vocab_size: Count | None = None
    target_hidden_size: Count | None = None
    eagle_config: _EagleFields = _EagleFields()

    @classmethod
    def read(cls, config: Mapping[str, Any], origin: str) -> DraftSizes:
        return read_struct(flat_config(config), cls, origin)


class Speculation(Struct, frozen=True):
    """A step verifies `tokens` draft tokens for each request. The draft model runs `runs` times to propose them.

    `model_name` is the draft model as the options name it, and `model_config` and `sizes` are None where this machine
    lacks it. `stored_blocks` counts the MTP blocks of the checkpoint, and `built_blocks` those that are made of them.
    """

    kind: str = ""
    tokens: int = 0
    runs: int = 0
    model_name: str = ""
    model_config: Mapping[str, Any] | None = None
    sizes: DraftSizes | None = None
    stored_blocks: int = 0
    built_blocks: int = 0

    @classmethod
    def read(cls, options: Options, config: Mapping[str, Any], release: ServeRelease) -> Speculation:
        if (stated := options.speculative_config) is None:
            return cls()
        kind = _ALIASES.get(stated.decoding_type, stated.decoding_type)
        name = stated.speculative_model or stated.speculative_model_dir or ""
        draft = config.get(DRAFT_CONFIG) if name and isinstance(config.get(DRAFT_CONFIG), Mapping) else None
        sizes = None if draft is None else DraftSizes.read(draft, name)
        length, stored, built = stated.max_draft_len or 0, 0, 0
        if kind == MTP:
            stored = _stored_blocks(text_config(config))
            length, built = _mtp_sizes(stated, stored, release)
        elif kind == "AUTO":  # auto_heuristic.py
            length = 5 if (options.max_batch_size or DEFAULT_MAX_BATCH_SIZE) <= 4 else 3
        runs = 0 if kind in _WITHOUT_MODEL else 1 if kind in ("PARD", "DFlash", "DSpark") else length
        return cls(kind, _draft_tokens(stated, length), runs, name, draft, sizes, stored, built)

    @property
    def has_model(self) -> bool:
        """Whether the draft tokens come from weights on the GPU."""
        return self.kind not in _WITHOUT_MODEL

    @property
    def allows_overlap(self) -> bool:
        """Where it does not, py_executor_creator.py turns the overlap scheduler off."""
        return self.kind not in _WITHOUT_OVERLAP


def asks_for_two_models(stated: Mapping[str, Any]) -> bool:
    """Whether a draft model that could run within the model is to run apart from it."""
    return any(lookup(stated, key) is False for key in _ONE_MODEL)


def flat_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A draft model's config, with the sizes at the top level. The speculators library nests them."""
    nested = config.get("transformer_layer_config")
    return {**text_config(config), **(nested if isinstance(nested, Mapping) else {})}


def _stored_blocks(text: Mapping[str, Any]) -> int:
    counts = (text.get(name) for name in _MTP_FIELDS)
    unstated = 1 if text.get("model_type") in _UNSTATED_MTP else 0
    return next((count for count in counts if type(count) is int and 0 <= count <= MAX_LAYERS), unstated)


def _mtp_sizes(stated: SpeculativeOptions, stored: int, release: ServeRelease) -> tuple[int, int]:
    """The draft length, and the blocks that are built. One stored block is run again for each token."""
    is_replayed = stored <= 1 and not stated.use_mtp_vanilla
    if not release.mtp_reads_max_draft_len:
        length = stated.num_nextn_predict_layers or 1
    elif is_replayed:
        length = stated.max_draft_len or stated.num_nextn_predict_layers or 1
    else:  # `update_spec_config_from_model_config` in speculative/utils.py
        length = min(stated.max_draft_len or stated.num_nextn_predict_layers or stored, stored)
    return length, 1 if is_replayed else min(length, MAX_LAYERS)


def _draft_tokens(stated: SpeculativeOptions, length: int) -> int:
    """A tree has more tokens than it is deep, and PARD carries mask tokens too."""
    if isinstance(choices := stated.eagle_choices, str):
        return max(choices.count("[") - 1, length)
    if choices:
        return len(choices)
    if stated.use_dynamic_tree:
        return stated.max_total_draft_tokens or length * (stated.dynamic_tree_max_topK or 1)
    return 2 * length - 1 if stated.decoding_type == "PARD" and length else length
