"""The results of operators whose own shape function is missing or wrong. Each follows the C++ in thop/."""

from __future__ import annotations

from typing import Any

import torch

from trtllm_lens.headless.recording.meta_device import ShapeRule

_FP8_GROUP = 128
_LARGEST_TILE = 128


def _batched_quantize(input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """fp8Quantize.cpp"""
    tokens, heads, width = input.shape
    scales = (heads, -(-tokens // 4) * 4, -(-width // _FP8_GROUP))
    values = input.new_empty((heads, tokens, width), dtype=torch.float8_e4m3fn)
    return values, input.new_empty(scales, dtype=torch.float32)


def _into(*names: str) -> ShapeRule:
    """It returns the arguments that it fills."""
    return lambda **arguments: tuple(arguments[name] for name in names) if names[1:] else arguments[names[0]]


def _quantize_by_token(activation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """fp8Op.cpp"""
    return torch.empty_like(activation, dtype=torch.float8_e4m3fn), activation.new_empty((*activation.shape[:-1], 1))


def _quantize_whole(input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """fp8Op.cpp"""
    return torch.empty_like(input, dtype=torch.float8_e4m3fn), input.new_empty((1,) * input.dim())


def _scattered(input: torch.Tensor, sizes: Any, group: list[int]) -> torch.Tensor:
    """reducescatterOp.cpp, where every rank has as many tokens. Its own shape function fails after the first stage."""
    return input.new_empty((len(input) // len(group), *input.shape[1:]))


def _nvfp4_experts(hidden_states: torch.Tensor, top_k: int, num_experts: int, **others: Any) -> list[torch.Tensor]:
    """fp4BlockScaleMoe.cpp. Its own shape function halves the width of a result that is not summed yet.

    The rows of that result are padded for each expert to a tile that the autotuner picks. This is for the largest.
    """
    tokens, width = hidden_states.shape[0], hidden_states.shape[1] * 2
    if others["do_finalize"]:
        return [hidden_states.new_empty((tokens, width), dtype=torch.bfloat16)]
    rows = -(-(tokens * top_k + (_LARGEST_TILE - 1) * num_experts) // _LARGEST_TILE) * _LARGEST_TILE
    bias = others["routing_bias"]
    return [
        hidden_states.new_empty((rows, width), dtype=torch.bfloat16),
        hidden_states.new_empty((tokens, top_k), dtype=torch.bfloat16 if bias is None else bias.dtype),
        hidden_states.new_empty((tokens, top_k), dtype=torch.int32),
    ]


def _mxfp4_experts(hidden_states: torch.Tensor, valid_hidden_size: int | None, **others: Any) -> torch.Tensor:
    """mxFp4BlockScaleMoe.cpp"""
    tokens, width = hidden_states.shape
    return hidden_states.new_empty((tokens, valid_hidden_size or width), dtype=torch.bfloat16)


def _as_wide_as_the_input(hidden_states: torch.Tensor, **others: Any) -> torch.Tensor:
    """fp8BlockScaleMoe.cpp. Its own shape function doubles the width, as if two FP8 values shared a byte."""
    return hidden_states.new_empty(hidden_states.shape, dtype=torch.bfloat16)


def _cutlass_experts(input: torch.Tensor, fc2_expert_weights: torch.Tensor, **others: Any) -> Any:
    """moeOp.cpp. Its own shape function keeps the padding of the weights' width, which the kernel drops."""
    if others["out_tensor"] is not None:
        return []
    width = others["unpadded_hidden_size"] or fc2_expert_weights.shape[2 if others["use_int8_woq_per_channel"] else 1]
    tokens, experts, dtype = input.shape[0], fc2_expert_weights.shape[0], others["output_dtype"]
    if not others["min_latency_mode"]:
        return [input.new_empty((tokens, width), dtype=dtype)]
    results = (
        ((tokens * experts, width), dtype),
        (1, torch.int32),
        ((experts, tokens), torch.float32),
        (experts, torch.int32),
    )
    return [input.new_empty(shape, dtype=kind) for shape, kind in results]


def _sorted_by_expert(
    input: torch.Tensor, token_selected_experts: torch.Tensor, num_experts_on_rank: int, **others: Any
) -> tuple[torch.Tensor, ...]:
    """moeUtilOp.cpp. Its own shape function gives eight results for six."""
    rows = token_selected_experts.numel()
    return (
        input.new_empty(rows, dtype=torch.int32),
        input.new_empty(rows, dtype=torch.int32),
        input.new_empty((rows, input.shape[1])),
        input.new_empty(num_experts_on_rank + 1, dtype=torch.int64),
        input.new_empty(rows, dtype=torch.float32),
        input.new_empty(rows, dtype=torch.int32),
    )


def _sum_of_experts(gemm2_output: torch.Tensor, num_rows: int, unpadded_hidden_size: int, **others: Any) -> Any:
    """moeUtilOp.cpp. Its own shape function lacks two of the arguments."""
    return gemm2_output.new_empty((num_rows, unpadded_hidden_size))


def _groupwise_product(input: torch.Tensor, scales: torch.Tensor, output_dtype: torch.dtype, **others: Any) -> Any:
    """finegrained_mixed_dtype_gemm_thop.cpp. Its own shape function forgets that two weights share a byte."""
    return input.new_empty((*input.shape[:-1], scales.shape[-1]), dtype=output_dtype)


def _weight_only_product(
    activation: torch.Tensor, weight_scale: torch.Tensor, output_dtype: torch.dtype, **others: Any
) -> torch.Tensor:
    """weightOnlyQuantGemm.cpp. So does its own, for 4-bit weights."""
    return activation.new_empty((len(activation), weight_scale.shape[-1]), dtype=output_dtype)


def _mxfp4_product(act_fp8: torch.Tensor, weight: torch.Tensor, output_dtype: torch.dtype, **others: Any) -> Any:
    """fp4Gemm.cpp. Its own shape function uses a name that it does not have."""
    return act_fp8.new_empty((len(act_fp8), len(weight)), dtype=output_dtype)


def _fp8_by_nvfp4(mat1: torch.Tensor, mat2: torch.Tensor, out_dtype: torch.dtype | None, **others: Any) -> Any:
    """fp4xFp8GemmTrtllmGen.cpp"""
    return mat1.new_empty((len(mat1), len(mat2)), dtype=out_dtype or torch.float16)


def _supports_nvfp4_output(is_mla_enable: bool, **others: Any) -> bool:
    """attentionOp.cpp. It goes on to ask its kernels, and we take it that there is one."""
    return torch.cuda.get_device_capability()[0] == 10 and not is_mla_enable


def output_rules() -> dict[str, ShapeRule]:
    return {
        "trtllm.fp8_batched_quantize_1x128_permute102": _batched_quantize,
        "trtllm.fp8_block_scaling_bmm_out": _into("out"),
        "trtllm.mtp_prepare_drafter_inputs_op": _into("returnInputIds", "returnHiddenStates"),
        "trtllm.mtp_update_hidden_states_op": _into("mtpPastHiddenStatesPtrs", "mtpPastTokensPtrs"),
        "trtllm.mtp_relaxed_acceptance_op": _into("acceptedTokens", "numAcceptedTokens"),
        "tensorrt_llm.quantize_e4m3_activation": _quantize_by_token,
        "tensorrt_llm.quantize_e4m3_per_tensor": _quantize_whole,
        "trtllm.finegrained_mixed_dtype_gemm": _groupwise_product,
        "trtllm.weight_only_quant_gemm": _weight_only_product,
        "trtllm.w4a8_mxfp4_fp8_gemm": _mxfp4_product,
        "trtllm.fp4_fp8_gemm_trtllmgen": _fp8_by_nvfp4,
        "trtllm.reducescatter": _scattered,
        "trtllm.reducescatter_list": lambda input_list, **others: [_scattered(x, **others) for x in input_list],
        "trtllm.fp4_block_scale_moe_runner": _nvfp4_experts,
        "trtllm.bf16_mxe2m1_block_scale_moe_runner": _mxfp4_experts,
        "trtllm.e4m3_mxe2m1_block_scale_moe_runner": _mxfp4_experts,
        "trtllm.fp8_block_scale_moe_runner": _as_wide_as_the_input,
        "trtllm.fused_moe": _cutlass_experts,
        "trtllm.moe_permute_op": _sorted_by_expert,
        "trtllm.moe_finalize_scale_op": _sum_of_experts,
        "trtllm.attention_supports_nvfp4_output": _supports_nvfp4_output,
    }
