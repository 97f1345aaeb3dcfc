"""How the experts' stacked weights are stored, and the scales that the MoE plugin takes: one class for each kind."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.compute import quantize
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module
from trtllm_lens.backends.tensorrt.embedded.quant_modes import QuantMode
from trtllm_lens.backends.tensorrt.embedded.quantization.fp4 import blocks_in


class ExpertWeights(Module):
    """One of the two weights of all this rank's experts, in the model's type.

    The plugin's inputs and fields depend on both, so `fc` gives them, and is handed `proj` for that.
    """

    def __init__(self, moe: Module, name: str, shape: tuple[int, int, int], bias: bool) -> None:
        super().__init__(moe, name)
        self.experts, self.outputs, self.inputs = self.shape = shape
        self.declare()
        self.bias = self.parameter("bias", (self.experts, self.outputs)) if bias else None

    @property
    def kind(self) -> str:
        return "MOEWeightWrapper"

    def declare(self) -> None:
        self.weight = self.parameter("weight", self.shape)

    def manage_weights(self) -> None:
        self.weight.manage()

    @property
    def types(self) -> tuple[str, str]:
        """Those that the plugin multiplies in: its input's and its weights'."""
        return self.config.dtype, self.weight.dtype

    @property
    def group_fields(self) -> dict[str, int]:
        return {"groupwise_quant_algo": 0, "group_size": -1}

    def fed(self, x: Value) -> Value:
        """What the plugin reads when the experts read `x`."""
        return x

    def scales_with(self, proj: ExpertWeights) -> list[Value]:
        return []


class WeightOnlyExperts(ExpertWeights):
    def declare(self) -> None:
        per_byte = 1 if self.config.quantization.quant_algo in ("W8A16", "W8A16_GPTQ") else 2
        self.weight = self.parameter("weight", (self.experts, self.inputs, self.outputs // per_byte), "int8")
        self.scales = self.parameter("per_channel_scale", (self.experts, self.outputs))

    def scales_with(self, proj: ExpertWeights) -> list[Value]:
        assert isinstance(proj, WeightOnlyExperts)
        return [self.scales.value, proj.scales.value]


class Fp8Experts(ExpertWeights):
    def declare(self) -> None:
        self.weight = self.parameter("weight", self.shape, "fp8")
        self.input_scale = self.parameter("activation_scaling_factor", (1,), "float32")
        self.scales = self.parameter("weights_scaling_factor", (self.experts, 1), "float32")

    @property
    def types(self) -> tuple[str, str]:
        return "fp8", "fp8"

    def fed(self, x: Value) -> Value:
        return quantize(x, self.input_scale.value, "fp8")

    def scales_with(self, proj: ExpertWeights) -> list[Value]:
        assert isinstance(proj, Fp8Experts)
        first, second = self.input_scale.value, proj.input_scale.value
        scales = [self.scales.value * first, 1.0 / second, proj.scales.value * second]
        return [*scales, first] if self.plugins.lora_plugin else scales


class Nvfp4Experts(ExpertWeights):
    """The plugin quantizes the input itself."""

    def declare(self) -> None:
        blocks = (self.experts, self.outputs, blocks_in(self, self.inputs))
        self.weight = self.parameter("weight", self.shape, "fp4")
        self.tiled_scales = self.parameter("weights_block_scaling_factor_interleaved", blocks, "fp8")
        self.parameter("weights_block_scaling_factor", blocks, "fp8")  # Loaded, but only read without the plugin.
        self.input_scale = self.parameter("activation_global_scaling_factor", (1,), "float32")
        self.alpha = self.parameter("alpha", (self.experts,), "float32")

    def manage_weights(self) -> None:
        raise unsupported("--fast_build with NVFP4 experts")  # TensorRT-LLM cannot make this network without weights.

    @property
    def types(self) -> tuple[str, str]:
        return "fp4", "fp4"

    def scales_with(self, proj: ExpertWeights) -> list[Value]:
        assert isinstance(proj, Nvfp4Experts)
        return [
            scale for w in (self, proj) for scale in (1.0 / w.input_scale.value, w.tiled_scales.value, w.alpha.value)
        ]


class GroupwiseExperts(ExpertWeights):
    """AWQ and GPTQ in four bits, packed into the model's 16-bit type."""

    def declare(self) -> None:
        quantization = self.config.quantization
        if self.plugins.lora_plugin:
            problem = f"Experts in {quantization.quant_algo} have no LoRA."
            raise self.failure(problem, "Use --lora_plugin disable, or another quant_algo.", "flag-conflict")
        self.group_size = quantization.group_size or 0
        fp8_input = quantization.quant_algo == "W4A8_AWQ"
        woven = self._woven_groups() if fp8_input else 1
        groups = (self.experts, self.inputs // self.group_size // woven, self.outputs * woven)
        self.weight = self.parameter("weight", (self.experts, self.inputs, self.outputs // 4))
        self.scales = self.parameter("weights_scaling_factor", groups)
        self.zeros = self.parameter("zero", groups) if quantization.has_zero_point else None
        self.alpha = self.parameter("alpha", (self.experts, 1), "float32") if fp8_input else None
        self.input_scales = None
        if quantization.pre_quant_scale:
            self.input_scales = self.parameter("prequant_scaling_factor", (1, self.inputs))

    def _woven_groups(self) -> int:
        """Hopper's W4A8 kernel reads the scales of up to four groups side by side. That layout is drawn for any GPU."""
        if self.inputs % self.group_size:
            problem = f"The {self.inputs} inputs of {self.path} do not divide into groups of {self.group_size}."
            raise self.failure(problem, "Use a smaller moe_tp_size, or another quant_algo.", "quantization")
        return next(count for count in (4, 2, 1) if self.inputs % (count * self.group_size) == 0)

    def manage_weights(self) -> None:
        """They stay constants."""

    @property
    def types(self) -> tuple[str, str]:
        return "fp8" if self.alpha else self.config.dtype, "int8"

    @property
    def group_fields(self) -> dict[str, int]:
        options = (None, self.zeros, self.input_scales, self.alpha)
        bits = sum(1 << bit for bit, option in enumerate(options) if option)
        return {"groupwise_quant_algo": bits, "group_size": self.group_size}

    def scales_with(self, proj: ExpertWeights) -> list[Value]:
        assert isinstance(proj, GroupwiseExperts)
        of_each = ((w.scales, w.input_scales, w.zeros, w.alpha) for w in (self, proj))
        return [scale.value for pair in zip(*of_each, strict=True) for scale in pair if scale]


def expert_weights_class(moe: Module, mode: QuantMode) -> type[ExpertWeights]:
    if QuantMode.PER_GROUP in mode and moe.traits.has_groupwise_experts:
        return GroupwiseExperts
    if mode and moe.config.quantization.is_weight_only:
        return WeightOnlyExperts
    if QuantMode.NVFP4 in mode:
        return Nvfp4Experts
    return Fp8Experts if QuantMode.FP8_QDQ in mode else ExpertWeights
