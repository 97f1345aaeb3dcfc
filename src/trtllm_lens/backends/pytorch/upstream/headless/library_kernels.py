"""Other libraries' kernels, which are called as plain functions that PyTorch's dispatcher never sees."""

from __future__ import annotations

from typing import Any

import torch

from trtllm_lens.headless.recording.meta_device import MetaDevice


def kernel_names(device: MetaDevice) -> dict[str, Any]:
    def mqa_logits(q: Any, kv: Any, weights: Any, cu_seq_len_k_start: Any, cu_seq_len_k_end: Any) -> Any:
        return logits("fp8_mqa_logits", (q.shape[0], kv[0].shape[0]), locals())

    def paged_mqa_logits(
        q: Any, kv_cache: Any, weights: Any, context_lens: Any, block_table: Any, schedule: Any, max_context_len: int
    ) -> Any:
        return logits("fp8_paged_mqa_logits", (q.shape[0] * q.shape[1], max_context_len), locals())

    def logits(op: str, shape: tuple[int, int], arguments: dict[str, Any]) -> Any:
        result = device.fresh(shape, torch.float32)
        device.note(f"deep_gemm.{op}", arguments, result=result)
        return result

    def sparse_attention(q: Any, kv: Any, indices: Any, sm_scale: float, d_v: int = 512) -> Any:
        """Its other results, the largest logit and the sum of the exponentials, are never read."""
        arguments = {"q": q, "kv": kv, "indices": indices, "sm_scale": sm_scale}
        result = device.fresh((*q.shape[:2], d_v), q.dtype)
        device.note("flash_mla.flash_mla_sparse_fwd", arguments, result=result)
        return (result,)

    def masked_gemm(a: Any, b: Any, out: Any, masked_m: Any, expected_m: int, **options: Any) -> None:
        operands = {"a": a[0], "a_scale": a[1], "b": b[0], "b_scale": b[1], "out": out, "masked_m": masked_m}
        device.note("deep_gemm.fp8_m_grouped_gemm_nt_masked", operands | options, ("out",))

    def argmax(x: Any) -> Any:
        """Each row's largest value, and where it is. The kernel takes only some inputs."""
        if (
            x.dtype != torch.float32
            or x.shape[1] < 256
            or x.shape[1] % 32
            or torch.cuda.get_device_capability()[0] > 11
        ):
            values, places = torch.max(x, dim=-1, keepdim=True)
            return torch.cat([values, places.to(x.dtype)], dim=-1)
        result = device.fresh((x.shape[0], 2), torch.float32)
        device.note("cute_dsl.argmax", {"x": x}, result=result)
        return result

    def state_update(state: Any, x: Any, dt: Any, A: Any, B: Any, C: Any, D: Any, **options: Any) -> None:
        arguments = {"x": x, "dt": dt, "A": A, "B": B, "C": C, "D": D, "state": state, **options}
        device.note("flashinfer.selective_state_update", arguments, ("out", "state"))

    return {
        "tensorrt_llm._torch.cute_dsl_kernels.argmax.argmax": argmax,
        "flashinfer.__version__": "0.6.2",
        "flashinfer.mamba.selective_state_update": state_update,
        "tensorrt_llm.flash_mla.flash_mla_sparse_fwd": sparse_attention,
        "tensorrt_llm.deep_gemm.fp8_m_grouped_gemm_nt_masked": masked_gemm,
        "tensorrt_llm.deep_gemm.fp8_mqa_logits": mqa_logits,
        "tensorrt_llm.deep_gemm.fp8_paged_mqa_logits": paged_mqa_logits,
        "tensorrt_llm.deep_gemm.get_num_sms": lambda: torch.cuda.get_device_properties(0).multi_processor_count,
        "tensorrt_llm.deep_gemm.get_paged_mqa_logits_metadata": lambda lengths, block, sms: device.fresh(
            (sms + 1, 2), torch.int32
        ),
    }
