"""The memory that is predicted, against public logs. It prints the table of docs/validation.md.

Weights are to be within 2%. KV tokens are to be within 10%, and never over by more than 5%.
The rows of the PyTorch back end need a TensorRT-LLM: give `--trtllm_source`, or they are left out.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trtllm_lens


def model(architecture: str, *sizes: int, **more: Any) -> dict[str, Any]:
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    fields = dict(zip((*names, "vocab_size", "max_position_embeddings"), sizes, strict=True))
    usual = {"hidden_act": "silu", "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16", "tie_word_embeddings": False}
    named = {"architectures": [f"{architecture}ForCausalLM"], "model_type": architecture.lower()}
    return named | fields | usual | more


def modelopt(algo: str, *excluded: str) -> dict[str, Any]:
    settings = {"quant_algo": algo, "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_head", *excluded]}
    return {"hf_quant_config": {"producer": {"name": "modelopt"}, "quantization": settings | {"group_size": 16}}}


LLAMA2_7B = model("Llama", 32, 4096, 11008, 32, 32, 32000, 4096)
LLAMA2_13B = model("Llama", 40, 5120, 13824, 40, 40, 32000, 4096)
LLAMA3_8B = model("Llama", 32, 4096, 14336, 32, 8, 128256, 8192)
LLAMA31_8B = LLAMA3_8B | {"max_position_embeddings": 131072}
MIXTRAL = model("Mixtral", 32, 4096, 14336, 32, 8, 32000, 32768, num_local_experts=8, num_experts_per_tok=2)
QWEN2_0B5 = model("Qwen2", 24, 896, 4864, 14, 2, 151936, 32768, tie_word_embeddings=True)
QWEN2_1B5 = model("Qwen2", 28, 1536, 8960, 12, 2, 151936, 131072)
QWEN2_7B = model("Qwen2", 28, 3584, 18944, 28, 4, 152064, 131072)
QWEN3_8B = model("Qwen3", 36, 4096, 12288, 32, 8, 151936, 40960, head_dim=128)
GPT_OSS_120B = model("GptOss", 36, 2880, 2880, 64, 8, 201088, 131072, model_type="gpt_oss", head_dim=64) | {
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["*.self_attn", "*.router", "lm_head"]},
}
KIMI_K2 = model("DeepseekV3", 61, 7168, 18432, 64, 64, 163840, 262144, model_type="deepseek_v3") | {
    "n_routed_experts": 384,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "n_group": 1,
    "topk_group": 1,
    "num_nextn_predict_layers": 0,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}

GEMM = {"gemm_plugin": "auto"}
UNFUSED_MLP = GEMM | {"use_fused_mlp": False}  # The default before 0.13.
FP8 = {"qformat": "fp8", "kv_cache_dtype": "fp8"}
TORCH = {"backend": "pytorch"}
ENGINE_RELEASE = "0.17.0.dev"  # Where a log's flags name none. Later releases' run-time buffers differ.


@dataclass(frozen=True)
class Log:
    """What a log says of one rank: MiB of weights and of activations, and tokens of KV cache."""

    title: str
    source: str
    config: dict[str, Any]
    flags: dict[str, Any]
    weights: float | None = None
    activations: float | None = None
    tokens: int | None = None
    is_fitted: bool = False
    note: str = ""


def report(number: int, project: str = "NVIDIA/TensorRT-LLM") -> str:
    return f"[{number}](https://github.com/{project}/issues/{number})"


def triton(number: int) -> str:
    return report(number, "triton-inference-server/tensorrtllm_backend")


def limits(batch: int, length: int, tokens: int) -> dict[str, int]:
    return {"max_batch_size": batch, "max_seq_len": length, "max_num_tokens": tokens}


BENCH = "[llm-inference-bench](https://github.com/henry2-9/llm-inference-bench)"
LOGS = [
    Log(
        "Qwen2.5-0.5B, W8A16, RTX A4000",
        report(1188),
        QWEN2_0B5,
        GEMM | {"dtype": "float16", "quant_algo": "W8A16", "gpu": "16GB:sm86"},
        *(869, 773.51, 395_776, True),
    ),
    Log(
        "The same, batch 1 × 512 tokens",
        report(1188),
        QWEN2_0B5,
        GEMM | {"dtype": "float16", "quant_algo": "W8A16", "max_batch_size": 1, "max_num_tokens": 512},
        activations=43.26,
    ),
    Log("R1-Distill-Qwen-1.5B, W4A16", "a", QWEN2_1B5, GEMM | {"quant_algo": "W4A16"}, None, 921.51, None, True),
    Log("R1-Distill-Qwen-7B, W4A16", "a", QWEN2_7B, GEMM | {"quant_algo": "W4A16"}, None, 1298.01, None, True),
    Log(
        "Llama-2-13B, padded, no FMHA, 24 × 2,200",
        report(698),
        LLAMA2_13B,
        UNFUSED_MLP
        | {"context_fmha": False, "remove_input_padding": False, "kv_cache_type": "continuous"}
        | {"max_batch_size": 24, "max_input_len": 2200, "max_seq_len": 2300},
        *(25_267, 34_128),
    ),
    Log(
        "Llama-2-7B, FP8, H100",
        "b",
        LLAMA2_7B,
        FP8 | limits(256, 2048, 8192) | {"gpu": "H100"},
        *(6678, None, 259_840, True),
    ),
    Log(
        "Llama-3.1-8B, FP8, RTX 5090",
        report(4275),
        LLAMA31_8B,
        FP8 | limits(2048, 2048, 1024) | {"multiple_profiles": True, "release": "0.20", "gpu": "RTX-5090"},
        tokens=263_008,
        is_fitted=True,
        note="f",
    ),
    Log(
        "Llama-3-8B, TP 2, 128 × 2,500",
        triton(569),
        LLAMA3_8B,
        UNFUSED_MLP | limits(128, 3000, 320_000) | {"max_input_len": 2500, "tp_size": 2},
        *(8163, 18_751.23, None, True),
    ),
    Log(
        "Llama-3.1-8B, TP 2",
        triton(577),
        LLAMA31_8B,
        UNFUSED_MLP | {"max_batch_size": 8, "tp_size": 2},
        *(8231, 480.04, None, True),
    ),
    Log(
        "Llama-3-8B, AWQ, TP 2, A100",
        triton(576),
        LLAMA3_8B,
        GEMM | limits(8, 8000, 4096) | {"qformat": "int4_awq", "dtype": "float16", "tp_size": 2, "gpu": "A100-80GB"},
        *(2723, None, 17_210 * 64, True),
    ),
    Log(
        "Llama-3.1-8B, TP 4, A40",
        report(2305),
        LLAMA31_8B,
        GEMM | limits(1, 8192, 8192) | {"tp_size": 4, "gpu": "A40"},
        tokens=1_149_312,
        is_fitted=True,
        note="c",
    ),
    Log(
        "Mixtral-8x7B, W4A16, TP 4",
        report(1596),
        MIXTRAL,
        GEMM | limits(1, 3072, 2048) | {"max_input_len": 2048, "quant_algo": "W4A16", "tp_size": 4},
        *(5874, 244.15, None, True),
    ),
    Log(
        "PyTorch: Qwen3-8B, RTX 4090",
        BENCH,
        QWEN3_8B,
        TORCH | {"max_seq_len": 4096, "gpu": "RTX-4090"},
        tokens=int(4.03 * 2**30 / 147_456),
        is_fitted=True,
    ),
    Log(
        "PyTorch: Qwen3-8B, FP8, RTX 4090",
        BENCH,
        QWEN3_8B | modelopt("FP8"),
        TORCH | {"max_seq_len": 4096, "gpu": "RTX-4090"},
        tokens=int(9.54 * 2**30 / 73_728),
        is_fitted=True,
    ),
    Log(
        "PyTorch: Llama-3.1-8B, FP8, H100",
        report(6294),
        LLAMA31_8B | modelopt("FP8"),
        TORCH | limits(4096, 157, 23_552) | {"kv_cache_free_gpu_memory_fraction": 0.8, "gpu": "H100"},
        *(8.46 * 1024, None, 860_320, True),
    ),
    Log(
        "PyTorch: gpt-oss-120b, DGX Spark",
        "d",
        GPT_OSS_120B,
        TORCH | {"max_batch_size": 64, "gpu": "GB10"},
        *(63.32 * 1024, None, 86_720),
    ),
    Log(
        "PyTorch: Kimi-K2.5, NVFP4, TP 8, B300",
        "e",
        KIMI_K2 | modelopt("NVFP4", "*self_attn*", "*shared_experts*"),
        TORCH | {"tp_size": 8, "gpu": "B300"},
        tokens=5_073_376,
    ),
]


def predict(log: Log, source: str | None) -> tuple[float, float, int | None]:
    config, flags = dict(log.config), dict(log.flags)
    if "backend" in flags:
        flags["trtllm_source"] = source
    else:
        flags.setdefault("release", ENGINE_RELEASE)
    with tempfile.TemporaryDirectory() as folder:
        if quantization := config.pop("hf_quant_config", None):
            Path(folder, "hf_quant_config.json").write_text(json.dumps(quantization))
        Path(folder, "config.json").write_text(json.dumps(config))
        result = trtllm_lens.check(folder, workers=1, **flags)
    if not result.memory:
        sys.exit(f"{log.title}: {result.findings[0].message}")
    rank = result.memory[0]
    return rank.weights_bytes / 2**20, rank.activation_bytes / 2**20, result.fit and result.fit.kv_tokens_left


def cell(logged: float | None, predicted: float | None) -> str:
    if not logged or predicted is None:
        return ""
    return f"{logged:,.0f} ({predicted / logged - 1:+.1%})".replace("-0.0%", "+0.0%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trtllm_source", help="a TensorRT-LLM with the PyTorch back end")
    parser.add_argument("--only", default="", help="only the logs whose title has this")
    arguments = parser.parse_args()
    print("| Deployment | Log | Fitted | Weights, MiB | Activations, MiB | KV tokens |\n|---|---|---|--:|--:|--:|")
    for log in LOGS:
        if arguments.only in log.title and (arguments.trtllm_source or "backend" not in log.flags):
            figures = map(cell, (log.weights, log.activations, log.tokens), predict(log, arguments.trtllm_source))
            source = ", ".join(filter(None, (log.source, log.note)))
            print("|", " | ".join((log.title, source, "yes" * log.is_fitted, *figures)), "|", flush=True)


if __name__ == "__main__":
    main()
