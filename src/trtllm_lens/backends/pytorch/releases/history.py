"""What changed in each release of `trtllm-serve`, oldest first. Numbers are pull requests of NVIDIA/TensorRT-LLM."""

from trtllm_lens.backends.pytorch.releases.record import UNDATED, Differences

HISTORY = (
    Differences("1.1", maybe_since="1.1.0rc0", checkpoint_formats={"mxfp4"}),
    Differences("1.2", maybe_since="1.1.0rc0", buffers_whole_blocks=True, refuses_sink_tokens=True),
    Differences("1.3.0rc3", maybe_since="1.1.0rc1", sms_without_attention={"Attention with sinks": ()}),
    Differences("1.3.0rc3", maybe_since="1.1.0rc0", sms_without_attention={"Latent attention": (80, 86, 89)}),  # 6538
    Differences(
        "1.3.0rc3",
        maybe_since="1.2.0rc1",
        checkpoint_formats={"compressed-tensors FP8 per channel", "compressed-tensors FP8 per block"},
    ),
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", turns_block_reuse_off=True),  # 11035, 12185
    Differences("1.3.0rc18", maybe_since="1.3.0rc9", mtp_reads_max_draft_len=True),  # 12341
    Differences("1.3.0rc18", maybe_since="1.3.0rc4", mtp_model_types=(), caches_each_draft_run=False),
    Differences("1.3.0rc19", maybe_since="1.3.0rc18", typed_flags_win=True),  # 14812
    Differences("1.3.0rc23", maybe_since="1.3.0rc4", sm120_fp8_head_sizes={64, 128}),  # Report 17911
    Differences(  # 13559, 14468
        "1.4.0rc1",
        maybe_since="1.3.0rc4",
        checkpoint_formats={"modelopt", "mxfp8", "nvfp4", "compressed-tensors NVFP4", "compressed-tensors MXFP4"},
        linear_algos={"MXFP8", "W4A16_NVFP4"},
        expert_algos={"MXFP8", "W4A16_NVFP4"},
    ),
    Differences("1.4.0rc1", maybe_since="1.3.0rc25", sms_without_attention={"Sparse latent attention": (80, 86, 89)}),
    Differences("1.4.0rc1"),
)
# Limits that were last seen in the release before `maybe_since`. From that one on they are warnings.
UNSEEN = (
    Differences(
        UNDATED,
        maybe_since="1.3.0rc4",
        checkpoint_formats={
            "fp8 per tensor, static",
            "fp8 in blocks of 32×32",
            "compressed-tensors in several formats",
        },
        only_in_trtllm_attention=("attention sinks",),
        sms_without_attention={"Latent attention": ()},
        ada_fp8_head_sizes={64, 128, 256},
        lists_every_algo=False,
        buffers_whole_blocks=False,
        refuses_sink_tokens=False,
        limits_kv_connector=False,
    ),
    Differences(UNDATED, maybe_since="1.3.0rc13", only_in_trtllm_attention=()),  # Report 13156
    Differences(UNDATED, maybe_since="1.3.0rc23", sms_without_attention={"A head size over 256": ()}),  # Report 17052
    Differences(UNDATED, maybe_since="1.3.0rc25", sm120_fp8_head_sizes={256}),  # Report 17911
)
