"""Where `transformers` lets a kernel take over, one layer is recorded in place of its reference code."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, Cache, DynamicCache

from trtllm_lens.backends.pytorch.definition.definition import ROPE_MODULE
from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.recording.meta_device import MetaDevice
from trtllm_lens.ops.torch import definitions

_ROPE_FUNCTION = re.compile(r"apply_\w*(rotary|rope)\w*")


class KernelStandIns:
    """It patches the library for good, so a process has one."""

    def __init__(self, device: MetaDevice) -> None:
        self._device = device
        self._patched: set[str] = set()
        self._cached: dict[str, Any] = {}  # What has gone into the cache since the last attention.
        self._has_scanned = False
        self._functions: dict[str, Callable[..., Any]] = {
            "eager_attention_forward": self._attention,  # Older versions call it past the interface.
            "causal_conv1d_fn": self._convolution,
            "mamba2_chunk_scan": self._scan_by_head,
            "mamba_selective_scan": self._scan_by_channel,
            "torch_chunk_gated_delta_rule": self._delta_rule,
            "chunk_kimi_delta_attention": self._delta_rule,
        }
        AttentionInterface.register("eager", self._attention)
        vars(nn.functional)["linear"] = self._linear
        # Older versions ask these about the meta device, which they refuse.
        vars(torch).update(autocast=lambda *_, **__: contextlib.nullcontext(), is_autocast_enabled=lambda *_: False)
        for name, method in {
            "update": lambda *args, **kwargs: self._keep_tokens(*args, **kwargs),
            "update_compressed_states": lambda *args, **kwargs: self._keep_entries(*args, **kwargs),
            "update_conv_state": lambda _, states, *args, **kwargs: states,
            "update_recurrent_state": lambda _, states, *args, **kwargs: self._keep_state(states),
        }.items():
            setattr(Cache, name, method)
        DynamicCache.update = Cache.update  # Before 4.54 it has one of its own, and no layers.

    def serve(self, model: nn.Module) -> None:
        self._cached, self._has_scanned = {}, False
        for module in model.modules():
            if is_experts(module):
                vars(module)["forward"] = functools.partial(self._experts, module)
            if "chunk_gated_delta_rule" in vars(module):  # Older versions choose its kernels as it is made.
                vars(module)["chunk_gated_delta_rule"] = self._delta_rule
                vars(module)["causal_conv1d_fn"] = lambda x, **given: self._convolution(x, **given)
            if (source := type(module).__module__) not in self._patched and source.startswith("transformers.models."):
                self._patched.add(source)
                names = vars(sys.modules[source])
                names.update({name: ours for name, ours in self._functions.items() if name in names})
                names.update({name: self._in_module(x) for name, x in names.items() if _ROPE_FUNCTION.fullmatch(name)})

    def _call(self, op: str, shape: Sequence[int], like: Tensor, **arguments: Any) -> Tensor:
        result = self._device.fresh(shape, like.dtype)
        self._device.note(op, arguments, result=result)
        return result

    def _in_module(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def entered(*args: Any, **kwargs: Any) -> Any:
            stack = self._device.stack
            assert stack
            outer = stack.running
            stack.running = outer if outer.endswith(f".{ROPE_MODULE}") else f"{outer}.{ROPE_MODULE}"
            result = function(*args, **kwargs)
            stack.running = outer
            return result

        return entered

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if input.shape[-1] != weight.shape[-1]:
            raise ValueError(f"an input {input.shape[-1]} wide meets a weight {weight.shape[-1]} wide")
        shape = (*input.shape[:-1], weight.shape[0])
        return self._call(definitions.LINEAR, shape, input, input=input, weight=weight, bias=bias)

    def _keep_tokens(self, cache: Any, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        if self._cached.get("writes_cache"):
            raise unraised("attention", self._device.running)
        layers = getattr(cache, "layers", [])
        window = getattr(layers[layer_idx], "sliding_window", None) if layer_idx < len(layers) else None
        self._cached |= {"writes_cache": True, "window": window}
        return keys, values

    def _keep_entries(self, _: Any, states: Tensor, *__: Any, group_size: int = 1, **kwargs: Any) -> Tensor:
        kind = "index_width" if kwargs.get("name", "indexer") == "indexer" else "compressed_width"
        self._cached |= {kind: states.shape[-1], "compression": group_size if group_size > 1 else None}
        return states

    def _keep_state(self, states: Tensor) -> Tensor:
        if not self._has_scanned:
            raise unraised("recurrence", self._device.running)
        self._has_scanned = False
        return states

    def _attention(self, module: Any, query: Tensor, key: Tensor, value: Tensor, *masks: Any, **given: Any) -> Any:
        facts, self._cached = self._cached, {}
        batch, heads, tokens, size = query.shape
        if heads % key.shape[1]:
            raise ValueError(f"{heads} attention heads do not divide by {key.shape[1]} KV heads")
        config, block = getattr(module, "config", None), getattr(module, "layer_idx", None)
        kinds = getattr(config, "layer_types", None)
        is_chunked = bool(kinds and block is not None and kinds[block] == "chunked_attention")
        reach = facts.pop("window", None) or given.get("sliding_window")
        indices = given.get("indices")
        if indices is not None or "index_width" in facts:
            facts |= {"top_k": config.index_topk, "index_heads": config.index_n_heads}  # type: ignore[union-attr]
        if getattr(module, "kv_lora_rank", None):
            facts |= {"kv_lora_rank": module.kv_lora_rank, "qk_rope_head_dim": module.qk_rope_head_dim}
        mask = masks[0] if masks else given.get("attention_mask")
        tensors = {"query": query, "key": key, "value": value, "sinks": given.get("s_aux")}
        tensors["indices"] = mask if indices is None else indices
        facts |= {"num_heads": heads, "num_kv_heads": key.shape[1], "head_size": size, "v_head_size": value.shape[-1]}
        facts |= {"chunk" if is_chunked else "window": reach, "scaling": given.get("scaling")}
        facts |= {"softcap": given.get("softcap"), "keys_are_values": key is value or None}
        return self._call(
            definitions.ATTENTION, (batch, tokens, heads, value.shape[-1]), query, **tensors, **facts
        ), None

    def _experts(self, module: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        routing = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        chosen = next((x for x in routing if not x.is_floating_point()), None)
        shares = next((x for x in routing if x.is_floating_point()), None)
        held = dict(module.named_parameters())
        up_name = next(name for name in held if name.endswith("up_proj"))
        up, down, hidden = held.pop(up_name), held.pop("down_proj"), hidden_states.shape[-1]
        transposed = bool(getattr(module, "is_transposed", down.shape[1] != hidden or up.shape[2] != hidden))
        width = down.shape[1 if transposed else 2]
        tensors = {"hidden_states": hidden_states, "topk_ids": chosen, "topk_weights": shares}
        tensors |= {"up_weight": up, "down_weight": down, "up_bias": held.pop(f"{up_name}_bias", None)}
        tensors |= {"down_bias": held.pop("down_proj_bias", None), **held}
        facts = {"num_experts": len(up), "top_k": None if chosen is None else chosen.shape[-1], "hidden_size": hidden}
        facts |= {"intermediate_size": width, "gated": up.numel() == 2 * down.numel(), "transposed": transposed}
        return self._call(definitions.EXPERTS, hidden_states.shape, hidden_states, **tensors, **facts)

    def _convolution(self, hidden_states: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
        tensors = {"input": hidden_states, "weight": weight, "bias": bias}
        facts = {"channels": len(weight), "kernel": weight.shape[-1], "activation": given.get("activation")}
        return self._call(definitions.CAUSAL_CONV, hidden_states.shape, hidden_states, **tensors, **facts)

    def _recurrence(self, op: str, values: Tensor, state: Sequence[int], tensors: dict[str, Any]) -> tuple[Any, Any]:
        self._has_scanned = True
        facts = dict(zip(("num_heads", "head_size", "state_size"), state, strict=True))
        return self._call(op, values.shape, values, **tensors, **facts), self._device.fresh((1, *state), torch.float32)

    def _scan_by_head(self, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, *_: Any, **given: Any) -> Any:
        tensors = {"input": x, "dt": dt, "A": a, "B": b, "C": c, "D": given.get("D"), "dt_bias": given.get("dt_bias")}
        results = self._recurrence(definitions.STATE_SPACE_SCAN, x, (*x.shape[-2:], b.shape[-1]), tensors)
        return results if given.get("return_final_states") else results[0]

    def _scan_by_channel(self, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, **given: Any) -> Any:
        tensors: dict[str, Any] = {"input": x, "channel_dt": dt, "channel_A": a, "shared_B": b, "shared_C": c}
        tensors |= {"D": given.get("D"), "gate": given.get("z"), "dt_bias": given.get("delta_bias")}
        results = self._recurrence(definitions.STATE_SPACE_SCAN, x, (len(a), 1, a.shape[-1]), tensors)
        return results if given.get("return_last_state") else results[0]

    def _delta_rule(self, query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, **_: Any) -> Any:
        decay = "channel_decay" if g.dim() == value.dim() else "decay"
        tensors = {"query": query, "key": key, "value": value, decay: g, "beta": beta}
        return self._recurrence(definitions.GATED_DELTA_RULE, value, (*value.shape[-2:], key.shape[-1]), tensors)


def is_experts(module: nn.Module) -> bool:
    """It holds stacks of matrices, under the names that the experts interface reads."""
    stacks = {name for name, value in module._parameters.items() if value is not None and value.dim() == 3}
    return "down_proj" in stacks and not stacks.isdisjoint(("gate_up_proj", "up_proj"))


def unraised(what: str, module: str) -> Unsupported:
    return Unsupported(
        f"{module or 'The model'} writes its {what} out, in place of calling transformers' interface for it, "
        "so its cache and its shards cannot be told."
    )
