"""TensorRT-LLM's own functions that would touch a GPU, fill memory, or hide calls from the recorder."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import numpy as np
import torch

from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams
from trtllm_lens.backends.pytorch.upstream.headless.transformers_bridge import load_config
from trtllm_lens.backends.pytorch.upstream.headless.triton_experts import expert_router
from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.patches import Patches
from trtllm_lens.headless.recording.gpu_calls import GpuCalls
from trtllm_lens.headless.recording.meta_device import MetaDevice

# These are operators only so that torch.compile leaves them whole. Their bodies call the real ones.
_WRAPPERS = ("mla_custom_op_inplace", "attn_custom_op_inplace", "create_attn_outputs")
# These make or fill what no forward pass reads.
_SKIPPED = (
    *("instantiate_sampler", "get_guided_decoding_config", "CUDAGraphRunner", "initialize_dummy_weights"),
    *("create_input_processor", "create_input_processor_with_hash"),
    *("init_pp_comm", "allocate_low_presicion_allreduce_workspace"),
)
_ROPE_TABLES = (".create_sinusoidal_positions_for_attention_plugin", ".create_sinusoidal_positions_yarn")
_EXPERT_FIELDS = ("tp_size", "tp_rank", "ep_size", "ep_rank", "cluster_size", "cluster_rank", "activation_type")


def replace_functions(seams: Seams, device: MetaDevice, calls: GpuCalls) -> None:
    """For good."""
    patches = Patches()
    for name in _WRAPPERS:
        if definition := torch._library.custom_ops.OPDEFS.get(f"trtllm::{name}"):
            setattr(torch.ops.trtllm, name, definition._init_fn)
    for name in _SKIPPED:
        seams.replace(name, lambda *args, **kwargs: None)
    seams.replace("create_py_executor_instance", _refuse_encoder)

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        with calls.constructing():
            return original(*args, **kwargs)

    seams.wrap(".load", load)
    seams.wrap("load_pretrained_config", load_config)
    seams.replace("config_file_lock", contextlib.nullcontext)
    seams.replace("MetaInitMode", contextlib.nullcontext)
    seams.replace("get_rank_model_storage", lambda model: 0)
    patches.replace(torch.nn.Module, "_apply", _move_host_tensors(torch.nn.Module._apply))
    for name in filter(seams.has, _ROPE_TABLES):
        seams.replace(name, staticmethod(_without_values(seams[name])))
    if seams.has("Eagle3ForCausalLM"):
        patches.wrap(seams["Eagle3ForCausalLM"], "load_weights_from_target_model", _keep_small_head, optional=True)

    workspace = torch.empty(1, dtype=torch.int64, device="meta")
    seams.replace("get_allreduce_workspace", lambda mapping: workspace)
    patches.replace(seams["MnnvlMemory"], "supports_mnnvl", staticmethod(lambda: False))
    patches.replace(seams["MnnvlMemory"], "initialize", staticmethod(lambda: None))
    if seams.has("TritonEPRouter"):
        patches.replace(seams["TritonEPRouter"], "__call__", expert_router(device))
    if seams.has("CutlassMoEOp"):
        patches.replace(seams["CutlassMoEOp"], "run_moe", _run_cutlass_experts)


def _keep_small_head(share: Any, draft: Any, target: Any) -> None:
    """A draft takes the target's head unless its checkpoint has one, as it must if it drafts from fewer tokens."""
    if hasattr(draft.model, "d2t"):
        draft.load_lm_head_from_target = False
    share(draft, target)


def _refuse_encoder(**settings: Any) -> None:
    raise Unsupported("This model generates no text and has no KV cache. Only models that generate are drawn.")


def _run_cutlass_experts(op: Any, module: Any, *args: Any, use_all_to_all: bool, **options: Any) -> Any:
    """WIDEEP calls a compiled class. It is recorded as the operator that wraps the same class."""
    return torch.ops.trtllm.fused_moe(
        *args,
        **options,
        **{name: getattr(module, name) for name in _EXPERT_FIELDS},
        enable_alltoall=use_all_to_all,
        use_deepseek_fp8_block_scale=module.has_deepseek_fp8_block_scales,
        use_w4_group_scaling=module.has_w4afp8,
    )


def _move_host_tensors(apply: Any) -> Any:
    """The loader walks every parameter twice to move it to the GPU, where nearly all are from the start."""

    def moved(module: torch.nn.Module, function: Any, recurse: bool = True) -> Any:
        probe = torch.empty(0, device="meta")
        if function(probe).dtype != probe.dtype:
            return apply(module, function, recurse)
        with torch._C.DisableTorchFunction():
            held = (x for x in module.modules() for t in (*x._parameters.values(), *x._buffers.values()) if _on_host(t))
            owners = dict.fromkeys(held)
        for owner in owners:
            for table in (owner._parameters, owner._buffers):
                for name, tensor in table.items():
                    if tensor is not None and _on_host(tensor):
                        value = function(tensor.detach())
                        table[name] = torch.nn.Parameter(value, False) if table is owner._parameters else value
        return module

    return moved


def _on_host(tensor: Any) -> bool:
    return tensor is not None and not tensor.is_meta


def _without_values(create: Any) -> Any:
    """A table of sines has a row for each position, which may be millions. One row tells its width."""

    def created(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(create).bind(*args, **kwargs).arguments
        frequencies, row = create(**{**arguments, "num_pos": 1})
        return frequencies, np.broadcast_to(row.dtype.type(0), (1, row.size * arguments["num_pos"]))

    return created
