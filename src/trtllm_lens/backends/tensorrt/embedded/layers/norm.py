"""Normalization over the hidden axis. Under SmoothQuant and FP8 rowwise, a norm also quantizes its output."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import FusionOp, ReduceFusion
from trtllm_lens.backends.tensorrt.embedded.functional.compute import layer_normalized, rms_normalized
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.quantization.quantizers import quantizer_for
from trtllm_lens.dtypes import TYPE_IDS


class RmsNorm(Module):
    def __init__(self, parent: Module, name: str, width: int = 0, epsilon: float | None = None) -> None:
        super().__init__(parent, name)
        self.epsilon = self.config.norm_epsilon if epsilon is None else epsilon
        self.weight = self.parameter("weight", (width or self.config.hidden_size,))
        self.quantizer = quantizer_for(self, is_norm=True)

    @scoped
    def __call__(self, x: Value) -> Value:
        if self.quantizer:
            return self.quantizer.rms_norm(x, self.weight.value, self.epsilon)
        return rms_normalized(x, self.epsilon) * self.weight.value

    def after_all_reduce(
        self, op: FusionOp, residual: Value, scale: Value | None = None, second: RmsNorm | None = None
    ) -> ReduceFusion:
        """This norm as the work of the all-reduce before it. The Gemma 2 kernel takes the weight of a `second`."""
        second_weight = second.weight.value if second else None
        return ReduceFusion(op, residual, self.weight.value, self.epsilon, None, second_weight, scale)

    def add_and_quantize(self, x: Value, residual: Value, scale: Value) -> tuple[Value, Value]:
        """The residual add, this norm and NVFP4's quantization as one kernel: (normalized, residual)."""
        fields = {
            "eps": self.epsilon,
            "need_fp32_output": 0,
            "need_quantize": 1,
            "type_id": TYPE_IDS[self.config.dtype],
        }
        inputs = [x, residual, self.weight.value, 1.0 / scale]
        normalized, residual, scales = self.net.plugin("FusedLayernorm", fields, inputs)
        return Scaled(normalized, scales), residual


class LayerNorm(Module):
    def __init__(self, parent: Module, name: str, epsilon: float | None = None) -> None:
        super().__init__(parent, name)
        self.epsilon = self.config.norm_epsilon if epsilon is None else epsilon
        self.weight = self.parameter("weight", (self.config.hidden_size,))
        self.bias = self.parameter("bias", (self.config.hidden_size,))
        self.quantizer = quantizer_for(self, is_norm=True, rowwise=self.traits.has_rowwise_layer_norm)

    @scoped
    def __call__(self, x: Value) -> Value:
        normalize = self.quantizer.layer_norm if self.quantizer else layer_normalized
        return normalize(x, self.weight.value, self.bias.value, self.epsilon)
