"""A mixture of experts in place of the MLP: a router picks experts for each token, and one plugin runs them."""

from __future__ import annotations

from typing import Any

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import ReduceFusion, all_reduce, reduce_scatter
from trtllm_lens.backends.tensorrt.embedded.functional.compute import activation
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.activations import GATED_ACTIVATIONS
from trtllm_lens.backends.tensorrt.embedded.layers.linear import RowLinear
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import MLP
from trtllm_lens.backends.tensorrt.embedded.layers.routing import SPARSE_MIXER, route
from trtllm_lens.backends.tensorrt.embedded.limits import divisors, unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.places import Place
from trtllm_lens.backends.tensorrt.embedded.quant_modes import (
    QuantMode,
    has_smooth_quant_plugins,
    is_excluded,
    quant_mode,
    quantizes_layer_by_layer,
)
from trtllm_lens.backends.tensorrt.embedded.quantization.experts import expert_weights_class
from trtllm_lens.dtypes import TYPE_IDS
from trtllm_lens.printable import either

_SIDE_STREAM = 1


def has_experts(module: Module) -> bool:
    return bool(module.config.moe["num_experts"] > 1)


class MixtureOfExperts(Module):
    """Expert parallelism gives each rank some of the experts; MoE tensor parallelism, a slice of each."""

    def __init__(self, parent: Module, name: str, width: int, activation: str, bias: bool) -> None:
        super().__init__(parent, name)
        config, quantization = self.config, self.config.quantization
        self.experts: int = config.moe["num_experts"]
        self.activation = activation
        self.has_bias = bias
        self.is_excluded = quantizes_layer_by_layer(quantization) and is_excluded(config, self.path)
        if self.traits.rebuilds_experts_to_quantize and quantization.quant_algo in ("W8A16", "W4A16"):
            self.is_excluded = False  # The weight-only pass then sets the mode again, excluded or not.
        self.mode = QuantMode(0) if self.is_excluded else quant_mode(quantization)
        self._check_sharding(width)
        self._check_options()
        self.local_experts = self.experts // self.mapping.moe_ep_size
        self.local_width = width // self.mapping.moe_tp_size
        self.router = RowLinear(
            self, "router", config.hidden_size, self.experts, lora_target="moe_router", split=False, dtype="float32"
        )
        if self.router.prefix:
            raise unsupported(f"{config.origin}: a quantization.exclude_modules that lacks *router")
        fc_width = self.local_width * (2 if activation in GATED_ACTIVATIONS else 1)
        weights = expert_weights_class(self, self.mode)
        self.fc = weights(self, "fc", (self.local_experts, fc_width, config.hidden_size), bias)
        self.proj = weights(self, "proj", (self.local_experts, config.hidden_size, self.local_width), bias)

    def _check_sharding(self, width: int) -> None:
        ranks, tp_size, ep_size = self.mapping.tp_size, self.mapping.moe_tp_size, self.mapping.moe_ep_size
        if self.mapping.cp_size > 1:
            raise self.failure("A mixture of experts has no context parallelism.", "Use cp_size 1.", "flag-conflict")
        if self.experts % ep_size == 0 and width % tp_size == 0:
            return
        sizes = [size for size in divisors(ranks, ranks) if self.experts % size == 0 and width % (ranks // size) == 0]
        fix = f"Use moe_ep_size {either(sizes)}, with moe_tp_size making up tp_size." if sizes else "Change tp_size."
        if self.experts % ep_size:
            problem = f"{self.experts} experts do not divide by moe_ep_size {ep_size}."
            raise self.failure(problem, fix, "experts-not-divisible")
        problem = f"The experts' width of {width} does not divide by moe_tp_size {tp_size}."
        raise self.failure(problem, fix, "intermediate-not-divisible")

    def _check_options(self) -> None:
        config, quantization = self.config, self.config.quantization
        routing = config.moe["normalization_mode"]
        if not self.plugins.moe_plugin:
            raise unsupported("--moe_plugin disable")
        if routing is None and not self.traits.routes_before_moe_plugin:
            raise self.failure("moe.normalization_mode is null.", "Set it: 1 renormalizes, 0 does not.", "model-config")
        if (routing or 0) > SPARSE_MIXER:
            raise unsupported(f"{config.origin}: moe.normalization_mode {routing}")
        if self.activation not in (known := self.traits.moe_activations):
            problem = f"The MoE plugin has no hidden_act {self.activation}."
            raise self.failure(problem, f"Use one of {', '.join(known)}.", "model-config")
        lacks_kernel = quantization.quant_algo == "W8A16_GPTQ" and self.traits.has_groupwise_experts
        if quantization.is_fp8_rowwise or has_smooth_quant_plugins(quantization) or lacks_kernel:
            problem = f"A mixture of experts cannot be quantized with {quantization.quant_algo}."
            raise self.failure(problem, "Use FP8, W8A16 or W4A16.", "quantization")
        if QuantMode.FP8_QDQ in self.mode and self.has_bias:
            raise self.failure("FP8 experts cannot have a bias.", "Use another quant_algo.", "quantization")

    @scoped
    def __call__(self, x: Value) -> Value:
        return self._summed(self._routed(x)[0])

    @scoped
    def fused(self, x: Value, fusion: ReduceFusion) -> tuple[Value, Value]:
        normalized, residual = all_reduce(self._routed(x)[0], fusion)
        return normalized, residual

    @scoped
    def scattered(self, x: Value, residual: Value) -> Value:
        """With --pp_reduce_scatter, each rank keeps one share of a stage's output, to send to the next stage."""
        flat = (self._routed(x)[0] + (residual if self.mapping.tp_rank == 0 else 0)).reshape(-1)
        share = reduce_scatter(flat) if self.mapping.tp_size > 1 else flat
        return share.reshape(-1, self.config.hidden_size // self.mapping.tp_size)

    def _summed(self, x: Value) -> Value:
        return all_reduce(x)[0] if self.mapping.tp_size > 1 else x

    def _routed(self, x: Value, side_stream: bool = False) -> list[Value]:
        """This rank's term of the output. On a side stream, also `x` again, for what runs meanwhile."""
        scores = self.router(x.cast("float32"))
        fc, proj, fed = self.fc, self.proj, self.fc.fed(x)
        weights = [fc.weight.value, proj.weight.value]
        if self.traits.routes_before_moe_plugin:
            self.route = route(self, scores)
            inputs = [fed, *weights, *self.route]
        else:
            inputs = [fed, scores, *weights]
        inputs += [bias.value for bias in (fc.bias, proj.bias) if bias] + fc.scales_with(proj)
        extra = [*self._adapter_inputs(), x if side_stream else None]
        return self.net.plugin("MixtureOfExperts", self._fields(side_stream), [*inputs, *extra])

    def _adapter_inputs(self) -> list[Value | None]:
        if not self.plugins.lora_plugin:
            return []
        targets = ["moe_h_to_4h", "moe_4h_to_h", *(["moe_gate"] if self.activation in GATED_ACTIVATIONS else [])]
        if missing := [target for target in targets if target not in self.context.adapters.targets]:
            problem = "With --lora_plugin, the MoE plugin needs adapters for all of an expert's GEMMs."
            raise self.failure(problem, f"Add {' '.join(missing)} to --lora_target_modules.", "flag-conflict")
        names = [f"{target}_lora_{part}_{self.block}" for target in targets for part in ("weights_pointers", "ranks")]
        return [self.net.inputs.get(name) for name in (*names, "host_request_types", "host_context_lengths")]

    def _fields(self, side_stream: bool) -> dict[str, Any]:
        config, mapping, lora_type = self.config, self.mapping, self.plugins.dtype_of("lora_plugin")
        input_dtype, weight_dtype = self.fc.types
        fields = {
            "remove_input_padding": int(self.plugins.remove_input_padding),
            "number_of_experts": self.experts,
            **self._routing_fields(),
            "expert_hidden_size": config.hidden_size,
            "expert_inter_size": self.local_width,
            "activation_type": self.traits.moe_activations[self.activation],
            "type_id": TYPE_IDS[input_dtype],
            "weight_type_id": TYPE_IDS[weight_dtype],
            "output_type_id": TYPE_IDS[config.dtype],
            "quant_mode": int(self.mode),
            **(self.fc.group_fields if self.traits.has_groupwise_experts else {}),
            "use_bias": int(self.has_bias),
            "tp_size": mapping.moe_tp_size,
            "tp_rank": Place.MOE_TP_RANK,
            "ep_size": mapping.moe_ep_size,
            "ep_rank": Place.MOE_EP_RANK,
            "force_determinism": 0,
            "side_stream_id": _SIDE_STREAM if side_stream else 0,
            "use_lora": int(lora_type is not None),
        }
        if lora_type:
            fields |= {
                "lora_type_id": TYPE_IDS[lora_type],
                "max_low_rank": self.context.build.lora_config.max_lora_rank,
            }
        return fields

    def _routing_fields(self) -> dict[str, Any]:
        moe = self.config.moe
        if self.traits.routes_before_moe_plugin:
            return {"experts_per_token": moe["top_k"], "use_final_scales": 1}
        return {"use_finished": 0} | {
            name: moe[name] for name in ("top_k", "normalization_mode", "sparse_mixer_epsilon")
        }


class SharedMoE(MixtureOfExperts):
    """Qwen2-MoE's: one more expert sees every token, behind a gate, while the routed ones run on a side stream."""

    def __init__(self, parent: Module, name: str, width: int, shared_width: int, activation: str, bias: bool) -> None:
        super().__init__(parent, name, width, activation, bias)
        self.shared_expert = MLP(self, "shared_expert", shared_width, activation, bias=False)
        hidden_size = self.config.hidden_size
        self.gate = RowLinear(self, "shared_expert_gate", hidden_size, 1, lora_target="mlp_router", split=False)
        is_rebuilt, algo = self.traits.rebuilds_experts_to_quantize, self.config.quantization.quant_algo
        if self.gate.prefix or (self.is_excluded and not is_rebuilt):
            what = "lacks *shared_expert_gate" if self.gate.prefix else f"covers {self.path}"
            raise unsupported(f"{self.config.origin}: a quantization.exclude_modules that {what}")
        if is_rebuilt and self.config.quantization.is_groupwise:
            problem = f"{self.config.release.title} cannot quantize experts beside a shared one with {algo}."
            raise self.failure(problem, "Use FP8, W8A16 or W4A16.", "quantization")
        if self.traits.routes_before_moe_plugin and self.plugins.lora_plugin:
            problem = f"{self.config.release.title} has no LoRA for experts beside a shared one."
            raise self.failure(problem, "Use --lora_plugin disable.", "flag-conflict")

    @scoped
    def __call__(self, x: Value) -> Value:
        routed, meanwhile = self._routed(x, side_stream=True)
        # What the side stream reads is fed to the layer that joins the streams, so that it is kept until then.
        read, kept = (x, [meanwhile, x, *self.route]) if self.traits.routes_before_moe_plugin else (meanwhile, [x])
        shared = activation(self.gate(read), "SIGMOID") * self._shared_term(read)
        fields = {"side_stream_id": _SIDE_STREAM, "num_inputs": 1 + len(kept), "type_id": TYPE_IDS[shared.dtype]}
        return self._summed(routed + self.net.plugin("CudaStream", fields, [shared, *kept])[0])

    def _shared_term(self, x: Value) -> Value:
        """Most of TensorRT-LLM's quantized layers forget that they are an expert's, and do their own all-reduce."""
        wide, proj = self.shared_expert.expand(x), self.shared_expert.proj
        mindful = ("", "FP8", "WeightOnlyQuant") if self.traits.rebuilds_experts_to_quantize else ("", "FP8")
        return proj.partial(wide) if proj.prefix in mindful else proj(wide)
