"""How a linear layer stores its weight and multiplies by it: one class for each kind of quantization."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar

from trtllm_lens.backends.tensorrt.config.quantization import QuantConfig
from trtllm_lens.backends.tensorrt.embedded.functional.collectives import gemm_all_reduce
from trtllm_lens.backends.tensorrt.embedded.functional.compute import dequantize, matmul, quantize
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module, Parameter
from trtllm_lens.backends.tensorrt.embedded.quant_modes import MODES, QuantMode
from trtllm_lens.dtypes import TYPE_IDS

_TILE = 64


class LinearLayer(Module):
    """What a kernel reads of its layer. The sizes are this rank's. A strict layer keeps its type under any plugin."""

    splits_input: ClassVar[bool]
    in_features: int
    out_features: int
    dtype: str
    is_strict: bool
    bias: Parameter | None


class LinearKernel:
    """Weights in the layer's own type. `prefix` begins the name of TensorRT-LLM's class for the layer."""

    prefix = ""
    adds_bias = False
    is_managed = True
    takes_dora = True
    gather_axis = -1  # Some of TensorRT-LLM's layers join on axis 1, which is the last only where input is packed.
    reads: tuple[str, ...] = ()  # The quantized types that its input may have.

    def __init__(self, layer: LinearLayer) -> None:
        self.layer = layer
        self.plugins = layer.plugins
        self.quantization = layer.config.quantization
        self.shape = (layer.out_features, layer.in_features)
        self.declare()

    @classmethod
    def alignment(cls, quantization: QuantConfig) -> int:
        """Both sides of the weight are padded to a multiple of this times the number of ranks; 0 for never."""
        return 0

    def declare(self) -> None:
        self.weight = self.layer.parameter("weight", self.shape, self.layer.dtype)

    @property
    def has_input_scale(self) -> bool:
        """Whether the checkpoint gives one scale for the whole input, by which the layer before may quantize it."""
        return getattr(self, "input_scale", None) is not None

    def manage(self) -> None:
        if self.is_managed and not self._is_tied:  # A tied weight stays the embedding's constant.
            self.weight.manage(self._is_fed_transposed)

    @property
    def _is_tied(self) -> bool:
        return self.weight.path != self.layer.path_of("weight")

    @property
    def _is_fed_transposed(self) -> bool:
        """Managed float16 weights come already transposed, unless a plugin reads them."""
        is_half = not self.prefix and self.weight.dtype == "float16"
        is_transposed = is_half and self.layer.traits.transposes_managed_weights
        return is_transposed and self.plugins.manage_weights and not self.plugins.gemm_plugin

    def multiply(self, x: Value) -> Value:
        gemm_type = self.plugins.dtype_of("gemm_plugin")
        if self._is_fed_transposed and (self._is_tied or self.plugins.low_latency_gemm_plugin):
            cause = "a tied lm_head" if self._is_tied else "--low_latency_gemm_plugin"
            problem = f"With {cause}, --fast_build feeds the float16 weight of {self.layer.path} the wrong way round."
            raise self.layer.failure(problem, "Add --gemm_plugin auto, or remove --fast_build.", "flag-conflict")
        if gemm_type in (None, "nvfp4"):
            return matmul(x, self.weight.value, transpose=not self._is_fed_transposed)
        dtype = self.layer.dtype if gemm_type == "fp8" or self.layer.is_strict else gemm_type
        if dtype != self.layer.dtype and self.layer.splits_input:
            problem = f"--gemm_plugin {dtype} gives outputs that cannot be added to this model's {self.layer.dtype}."
            raise self.layer.failure(problem, "Use --gemm_plugin auto.", "plugin-type")
        return self._gemm(x, self.weight.value, dtype)

    def multiply_and_sum(self, x: Value) -> Value | None:
        """The product, summed over the ranks by --gemm_allreduce_plugin. None where the kernel does not heed that."""
        return self._gemm_all_reduce(x, self.weight.value)

    def can_read(self, table: Parameter) -> bool:
        """Whether an embedding's table can serve as the weight."""
        return (table.shape, table.dtype) == (self.shape, self.weight.dtype)

    def adapter_input(self, x: Value) -> Value:
        """What a LoRA adapter reads when the layer reads `x`."""
        return x

    def _gemm(self, x: Value, weight: Value, dtype: str) -> Value:
        fields = {
            "transa": 0,
            "transb": 1,
            "pad_lda": 0,
            "pad_ldb": 0,
            "pad_ldc": 0,
            "type_id": TYPE_IDS[dtype],
            "use_fp8": int(weight.dtype == "fp8"),
            "alpha": 1.0,
        }
        return x.net.plugin("Gemm", fields, [x, weight])[0]

    def _gemm_all_reduce(self, x: Value, weight: Value) -> Value:
        layer = self.layer
        if layer.dtype == "float32":
            problem = f"--gemm_allreduce_plugin has no float32, and {layer.path} is of that type."
            raise layer.failure(problem, "Remove --gemm_allreduce_plugin.", "flag-conflict")
        return gemm_all_reduce(x, weight, layer.dtype)

    def _typed(self, plugin_flag: str, **fields: int) -> dict[str, Any]:
        return {"type_id": TYPE_IDS[self.plugins.dtype_of(plugin_flag) or self.layer.dtype], **fields}


class Fp8(LinearKernel):
    """One scale for the weight and one for the input. Their values are in the checkpoint, and stand as 1 here."""

    prefix = "FP8"
    reads = ("fp8",)

    def declare(self) -> None:
        self.weight = self.layer.parameter("weight", self.shape, "fp8")
        self.input_scale = self.layer.parameter("activation_scaling_factor", (1,), "float32")
        self.weight_scale = self.layer.parameter("weights_scaling_factor", (1,), "float32")

    @cached_property
    def _typed_input_scale(self) -> Value:
        # TensorRT-LLM's column layer copies the scale's value into a constant; its row layer reads the parameter.
        scale = self.input_scale.value if self.layer.splits_input else self.layer.net.literal([1.0], "float32")
        return scale.cast(self.layer.dtype)

    @cached_property
    def _typed_weight_scale(self) -> Value:
        return self.weight_scale.value.cast(self.layer.dtype)

    def _quantized(self, x: Value) -> Value:
        return x if x.dtype == "fp8" else quantize(x, self._typed_input_scale, "fp8")

    def multiply(self, x: Value) -> Value:
        dtype, input_scale = self.layer.dtype, self._typed_input_scale
        x = self._quantized(x)
        weight = self.weight.value
        if weight.dtype != "fp8":  # An lm_head that shares the embedding's table.
            weight = quantize(weight, self._typed_weight_scale, "fp8")
        if self.plugins.low_latency_gemm_plugin:
            fields = {"alpha": 1.0, "type_id": TYPE_IDS[dtype]}
            return x.net.plugin("LowLatencyGemm", fields, [x, weight])[0]
        if self.plugins.gemm_plugin == "fp8":
            return self._gemm(x, weight, dtype)
        weight = dequantize(weight, self._typed_weight_scale, dtype)
        return matmul(dequantize(x, input_scale, dtype), weight, transpose=True)

    def multiply_and_sum(self, x: Value) -> Value:
        return self._gemm_all_reduce(self._quantized(x), self.weight.value)

    def can_read(self, table: Parameter) -> bool:
        return table.shape == self.shape and not self.layer.traits.ties_only_equal_types

    def adapter_input(self, x: Value) -> Value:
        dtype = self.layer.dtype
        if self.plugins.dtype_of("lora_plugin") != dtype:
            problem = f"LoRA on FP8 weights must run in the model's type, {dtype}."
            raise self.layer.failure(problem, "Use --lora_plugin auto.", "plugin-type")
        return dequantize(x, self._typed_input_scale, dtype) if x.dtype == "fp8" else x


class PluginKernel(LinearKernel):
    """A layer whose code in TensorRT-LLM is all its own, and knows neither DoRA nor --gemm_allreduce_plugin."""

    takes_dora = False
    reads = ("fp8", "int8")

    def multiply_and_sum(self, x: Value) -> None:
        return None


class WeightOnly(PluginKernel):
    """W8A16 and W4A16: integers with a scale for each output, stored [input, output] and two to a byte in int4."""

    prefix = "WeightOnlyQuant"
    gather_axis = 1

    @classmethod
    def alignment(cls, quantization: QuantConfig) -> int:
        return _TILE

    def declare(self) -> None:
        outputs, inputs = self.shape
        self.per_byte = 2 if self.quantization.quant_algo == "W4A16" else 1
        self.weight = self.layer.parameter("weight", (inputs, outputs // self.per_byte), "int8")
        self.scale = self.layer.parameter("per_channel_scale", (outputs,), self.layer.dtype)

    def multiply(self, x: Value) -> Value:
        layer, weight, scale = self.layer, self.weight.value, self.scale.value
        if layer.path == "lm_head":  # TensorRT-LLM reads it as [output, input], the layout of a shared embedding.
            if self.weight.shape != self.shape:
                problem = "TensorRT-LLM can quantize lm_head weight-only just where it shares the embedding's table."
                raise layer.failure(problem, "Add lm_head to quantization.exclude_modules.", "quantization")
            return matmul(x, dequantize(weight, scale, x.dtype, axis=0), transpose=True)
        if self.plugins.weight_only_quant_matmul_plugin:
            fields = self._typed("weight_only_quant_matmul_plugin", weight_type_id=self.per_byte)
            return x.net.plugin("WeightOnlyQuantMatmul", fields, [x, weight, scale])[0]
        if self.per_byte == 2:
            fix = "Set disable_weight_only_quant_plugin to false."
            raise layer.failure("W4A16 works only with its plugin.", fix, "quantization")
        return matmul(x, dequantize(weight, scale, x.dtype, axis=1))


class Groupwise(PluginKernel):
    """AWQ and GPTQ: a scale for each `group_size` inputs. The integers are packed into the model's 16-bit type."""

    prefix = "WeightOnlyGroupwiseQuant"
    adds_bias = True
    gather_axis = 1
    _widened: Value | None = None

    @classmethod
    def alignment(cls, quantization: QuantConfig) -> int:
        return max(2 * _TILE if quantization.quant_algo == "W4A8_AWQ" else _TILE, quantization.group_size or 0)

    def declare(self) -> None:
        (outputs, inputs), layer, quantization = self.shape, self.layer, self.quantization
        self.group_size = quantization.group_size or 0
        self.is_int8 = quantization.quant_algo == "W8A16_GPTQ"
        fp8_input = quantization.quant_algo == "W4A8_AWQ"
        if fp8_input and self.group_size == _TILE:
            raise layer.failure(f"W4A8_AWQ has no kernel for group_size {_TILE}.", "Use 128.", "group-size")
        groups = (inputs // self.group_size, outputs)
        self.weight = layer.parameter("weight", (inputs, outputs // (2 if self.is_int8 else 4)), layer.dtype)
        self.scales = layer.parameter("weights_scaling_factor", groups, layer.dtype)
        self.input_scales = self.zeros = self.alpha = self.input_scale = None
        if quantization.pre_quant_scale:
            self.input_scales = layer.parameter("prequant_scaling_factor", (1, inputs), layer.dtype)
        if quantization.has_zero_point:
            self.zeros = layer.parameter("zero", groups, layer.dtype)
        if fp8_input:
            self.alpha = layer.parameter("alpha", (1,), "float32")
        if fp8_input and layer.splits_input and quantization.quant_algo in layer.traits.fp8_attention_algos:
            self.input_scale = layer.parameter("activation_scaling_factor", (1,), "float32")

    def multiply(self, x: Value) -> Value:
        flag = "weight_only_groupwise_quant_matmul_plugin"
        if not self.plugins.dtype_of(flag):
            origin = self.layer.config.origin
            raise unsupported(f"{origin}: disable_weight_only_quant_plugin with {self.quantization.quant_algo}")
        options = (self.layer.bias, self.zeros, self.input_scales, self.alpha, self.is_int8)
        option_bits = sum(1 << bit for bit, option in enumerate(options) if option)
        weights = [self.input_scales, self.weight, self.scales, self.zeros, self.layer.bias]
        fields = self._typed(flag, quant_algo=option_bits, group_size=self.group_size)
        if self.layer.traits.groupwise_alpha_is_field:
            fields["alpha"] = 1.0
        else:
            weights.append(self.alpha)
        inputs = [self.adapter_input(x), *(weight.value for weight in weights if weight)]
        return x.net.plugin("WeightOnlyGroupwiseQuantMatmul", fields, inputs)[0]

    def adapter_input(self, x: Value) -> Value:
        """The output of FP8 attention is widened again, once for the GEMM and its adapter."""
        if not self.input_scale or x.dtype != "fp8":
            return x
        self._widened = self._widened or dequantize(x, self.input_scale.value, self.layer.dtype)
        return self._widened


class Int8Qdq(LinearKernel):
    """W8A8_SQ_PER_CHANNEL: SmoothQuant as quantize and dequantize layers, for TensorRT to fuse."""

    prefix = "Int8SmoothQuant"

    def declare(self) -> None:
        (outputs, inputs), layer = self.shape, self.layer
        self.weight = layer.parameter("weight", self.shape, "int8")
        self.input_scale = layer.parameter("activation_scaling_factor", (1,), "float32")
        self.weight_scales = layer.parameter("weights_scaling_factor", (outputs,), "float32")
        self.smoother = layer.parameter("prequant_scaling_factor", (inputs,), layer.dtype)

    def multiply(self, x: Value) -> Value:
        return matmul(*self._operands(x), transpose=True)

    def multiply_and_sum(self, x: Value) -> Value:
        return self._gemm_all_reduce(*self._operands(x))

    def _operands(self, x: Value) -> tuple[Value, Value]:
        dtype, scale = self.layer.dtype, self.input_scale.value
        smoothed = (x * self.smoother.value).cast("float32")
        rounded = dequantize(quantize(smoothed, scale, "int8"), scale, "float32").cast(dtype)
        weight = dequantize(self.weight.value, self.weight_scales.value, "float32", axis=0).cast(dtype)
        return rounded, weight


class SmoothQuant(PluginKernel):
    """Reads int8 that the layer before it made, with a scale for each token or a fixed one."""

    prefix = "SmoothQuant"

    def declare(self) -> None:
        (outputs, inputs), layer, mode = self.shape, self.layer, MODES[self.quantization.quant_algo]
        # Q, K and V each have a scale of their own, so their joint GEMM is always scaled by channel.
        self.per_channel = QuantMode.PER_CHANNEL in mode or layer.path.endswith(".qkv")
        self.weight = layer.parameter("weight", self.shape, "int8")
        self.smoother = layer.parameter("smoother", (1, inputs), "float32") if layer.splits_input else None
        self.scales = layer.parameter("per_channel_scale", (1, outputs if self.per_channel else 1), "float32")
        self.input_scale = None if QuantMode.PER_TOKEN in mode else layer.parameter("act_scale", (1, 1), "float32")

    def multiply(self, x: Value) -> Value:
        input_scales = self.input_scale.value if self.input_scale else token_scales(self.layer, x)
        fields = self._typed(
            "smooth_quant_gemm_plugin",
            has_per_channel_scaling=int(self.per_channel),
            has_per_token_scaling=int(self.input_scale is None),
        )
        return x.net.plugin("SmoothQuantGemm", fields, [x, self.weight.value, input_scales, self.scales.value])[0]


class Fp8Rowwise(PluginKernel):
    """Reads FP8 that the layer before it made, with a scale for each token, and has one for each output."""

    prefix = "Fp8Rowwise"
    is_managed = False

    def declare(self) -> None:
        self.weight = self.layer.parameter("weight", self.shape, "fp8")
        self.scales = self.layer.parameter("per_channel_scale", self.shape[:1], "float32")

    def multiply(self, x: Value) -> Value:
        fields = self._typed("fp8_rowwise_gemm_plugin", has_per_channel_scaling=1, has_per_token_scaling=1)
        inputs = [x, self.weight.value, token_scales(self.layer, x), self.scales.value]
        return x.net.plugin("Fp8RowwiseGemm", fields, inputs)[0]


def token_scales(layer: LinearLayer, x: Value) -> Value:
    if not isinstance(x, Scaled):
        algo = layer.config.quantization.quant_algo
        raise layer.failure(
            f"With {algo}, {layer.path} needs input that the norm before it has quantized, and that norm does not.",
            "Use another quant_algo, or make quantization.exclude_modules cover both or neither.",
            "quantization",
        )
    return x.scales
