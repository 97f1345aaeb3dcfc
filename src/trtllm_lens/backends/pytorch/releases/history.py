"""What changed in each release of `trtllm-serve`, oldest first. Numbers are pull requests of NVIDIA/TensorRT-LLM."""

from trtllm_lens.backends.pytorch.releases.record import Differences

HISTORY = (
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", turns_block_reuse_off=True),  # 11035, 12185
    Differences("1.3.0rc18", maybe_since="1.3.0rc9", mtp_reads_max_draft_len=True),  # 12341
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", mtp_model_types=(), caches_each_draft_run=False),
    Differences("1.3.0rc19", maybe_since="1.3.0rc18", typed_flags_win=True),  # 14812
    Differences("1.4.0rc1"),
)
