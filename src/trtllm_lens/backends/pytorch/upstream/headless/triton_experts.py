"""The Triton expert back end's library, `triton_kernels`. Its routing and each of its GEMMs is recorded as one call."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from trtllm_lens.headless.recording.meta_device import MetaDevice

_LIBRARY = "triton_kernels"


def expert_library_names(device: MetaDevice) -> dict[str, Any]:
    def matmul_ogs(x: Any, w: Any, bias: Any, routing_data: Any, **options: Any) -> torch.Tensor:
        """It gathers a row for each token and chosen expert, or scatters and sums them again."""
        precision, activation = options["precision_config"], options.get("fused_activation")
        gather, scatter = options.get("gather_indx"), options.get("scatter_indx")
        rows = x.shape[0] if gather is None else gather.shape[0]
        rows = rows if scatter is None else scatter.shape[0] // routing_data.n_expts_act
        result = device.fresh((rows, w.shape[-1] // (activation.reduction if activation else 1)), precision.out_dtype)
        arguments = {
            "x": x,
            "w": w,
            "bias": bias,
            "weight_scale": getattr(precision, "weight_scale", None),
            "x_scale": getattr(getattr(precision.flex_ctx, "lhs_data", None), "scale", None),
            "gather_indx": gather,
            "scatter_indx": scatter,
            "gammas": options.get("gammas"),
            "fused_activation": activation and activation.name,
            "n_expts_act": routing_data and routing_data.n_expts_act,
        }
        device.note(f"{_LIBRARY}.matmul_ogs", arguments, result=result)
        return result

    return {
        f"{_LIBRARY}.matmul_ogs.matmul_ogs": matmul_ogs,
        f"{_LIBRARY}.matmul_ogs.PrecisionConfig": SimpleNamespace,
        f"{_LIBRARY}.matmul_ogs.FlexCtx": SimpleNamespace,
        f"{_LIBRARY}.numerics.InFlexData": SimpleNamespace,
        f"{_LIBRARY}.matmul_ogs.FnSpecs": lambda name, *others: name,
        f"{_LIBRARY}.matmul_ogs.FusedActivation": lambda name, _, by: SimpleNamespace(name=name, reduction=by),
    }


def expert_router(device: MetaDevice) -> Any:
    def route(router: Any, logits: torch.Tensor, n_expts_act: int, ep: int = 1, node_idx: int = 0) -> Any:
        rows = (logits.shape[0] * n_expts_act,)
        weights, gather, scatter = (device.fresh(rows, dtype) for dtype in (logits.dtype, torch.int32, torch.int32))
        arguments = {"logits": logits, "n_expts_act": n_expts_act, "ep_size": ep, "ep_rank": node_idx}
        device.note(f"{_LIBRARY}.routing", arguments, result=(weights, gather, scatter))
        return SimpleNamespace(gate_scal=weights, n_expts_act=n_expts_act), gather, scatter

    return route
