"""The findings' codes. They are stable: scripts name them in `--ignore`. docs/checks.md gives each one's rule."""

CODES = (
    *("heads-not-divisible", "kv-heads-not-divisible", "hidden-not-divisible", "intermediate-not-divisible"),
    *("experts-not-divisible", "vocabulary-not-divisible", "vocabulary-padded"),
    *("too-many-stages", "blocks-lost", "blocks-doubled", "converter-lacks"),
    *("quantized-shard", "kernel-alignment", "group-size", "quantization"),
    *("head-size", "head-groups", "rotary-size", "tokens-per-block"),
    *("paged-fmha-kv-type", "paged-fmha-streaming", "fp8-fmha", "fmha-fallback"),
    *("speculative-kernel", "latent-attention"),
    *("plugin-type", "plugin-signature", "tensorrt-rejects"),
    *("tensor-volume", "kv-cache-too-large", "sequence-too-long", "prompt-limit", "batch-limit"),
    *("flag-conflict", "flag-overridden", "flag-no-effect", "flag-applies-later", "setting-derived", "caution"),
    *("expert-layout", "stage-layout", "expert-backend", "kv-cache-type", "block-reuse", "window-unused"),
    *("attention-backend", "start-up-check"),
    *("draft-model", "mtp-missing", "expert-slots"),
    *("collective-mismatch", "send-mismatch", "all-reduce-size"),
    *("gpu-lacks-kernel", "gpu-too-new", "does-not-fit", "kv-cache-short", "batch-exceeds-cache"),
    *("checkpoint-missing-shard", "checkpoint-truncated-shard", "checkpoint-extra-shard", "checkpoint-shape"),
    *("checkpoint-dtype", "checkpoint-missing-tensor", "checkpoint-unexpected-tensor", "checkpoint-format"),
    *("model-config", "upstream-refuses", "model-class-failed", "build-failed", "output"),
)
