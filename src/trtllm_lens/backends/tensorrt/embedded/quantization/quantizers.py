"""SmoothQuant's and FP8 rowwise's plugins, which quantize activations as they pass from one GEMM to the next.

These two schemes replace whole norms, attentions and MLPs, so such a module asks for its quantizer.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.module import Module, Parameter
from trtllm_lens.backends.tensorrt.embedded.quant_modes import (
    FP8_ROWWISE,
    MODES,
    SMOOTH_QUANT,
    QuantMode,
    has_smooth_quant_plugins,
)
from trtllm_lens.backends.tensorrt.embedded.quantization import kernels
from trtllm_lens.dtypes import TYPE_IDS

# TensorRT-LLM has numpy make a 1 of a type that numpy lacks, and gets the bits 0x0001. The kernel does not read it.
_BFLOAT16_ONE = 2.0**-133


class Quantizer(ABC):
    """The quantizing part of one module. It adds its parameters to that module."""

    kernel: ClassVar[type[kernels.LinearKernel]]
    dtype: ClassVar[str]
    mode: ClassVar[QuantMode]

    def __init__(self, module: Module) -> None:
        for flag in ("lora_plugin", "reduce_fusion"):
            if getattr(module.plugins, flag):
                problem = f"--{flag} does not work with {module.config.quantization.quant_algo}."
                raise module.failure(problem, f"Use --{flag} disable, or another quant_algo.", "flag-conflict")
        self.module = module
        self.per_token = QuantMode.PER_TOKEN in MODES[module.config.quantization.quant_algo]
        self.clamp: Parameter | None = None
        self.scale: Parameter | None = None
        module.prefix = self.kernel.prefix

    @abstractmethod
    def quantize(self, x: Value, reader: kernels.LinearKernel) -> Value:
        """The input of the row layer whose kernel is `reader`."""

    def rms_norm(self, x: Value, weight: Value, epsilon: float) -> Value:
        config = self.module.config
        no_bias = x.net.table((config.hidden_size,), config.dtype)
        return self._norm("RmsnormQuantization", [x, weight, no_bias], epsilon, self._typed_options())

    @abstractmethod
    def layer_norm(self, x: Value, weight: Value, bias: Value, epsilon: float) -> Value: ...

    def by_token(self, x: Value, clamped: bool = True) -> Value:
        clamp = self.clamp.value if self.clamp and clamped else None
        fields = {"type_id": TYPE_IDS[self.dtype], **self._options(), "clamp_enabled": int(clamp is not None)}
        return _with_scales(x.net.plugin("QuantizePerToken", fields, [x, clamp]))

    def _norm(self, plugin: str, inputs: list[Value], epsilon: float, options: dict[str, Any]) -> Value:
        fields = {"eps": epsilon, "dyn_act_scaling": int(self.per_token), "type_id": TYPE_IDS[self.module.config.dtype]}
        scaling = [self._norm_scale(), self.clamp.value if self.clamp else None]
        return _with_scales(self.module.net.plugin(plugin, fields | options, [*inputs, *scaling]))

    def _typed_options(self) -> dict[str, Any]:
        return {"out_type_id": TYPE_IDS[self.dtype], **self._options()}

    def _norm_scale(self) -> Value:
        if self.scale:
            return self.scale.value.cast("float32")
        dtype = self.module.config.dtype
        return self.module.net.literal([_BFLOAT16_ONE if dtype == "bfloat16" else 1.0], dtype).cast("float32")

    def _options(self) -> dict[str, Any]:
        return {"quant_mode": int(self.mode), "clamp_enabled": int(self.clamp is not None), "sum_per_token": 0}


class SmoothQuantizer(Quantizer):
    kernel = kernels.SmoothQuant
    dtype = "int8"
    mode = SMOOTH_QUANT | QuantMode.PER_TOKEN

    def __init__(self, module: Module, is_norm: bool) -> None:
        super().__init__(module)
        if is_norm:
            self.scale = module.parameter("scale_to_int", (1,))
        elif not self.per_token:
            self.scale = module.parameter("quantization_scaling_factor", (1,), "float32")

    def quantize(self, x: Value, reader: kernels.LinearKernel) -> Value:
        assert isinstance(reader, kernels.SmoothQuant) and reader.smoother
        smoothed = x / reader.smoother.value.cast(x.dtype)
        if self.scale is None:
            return self.by_token(smoothed)
        return x.net.plugin("QuantizeTensor", {}, [smoothed, self.scale.value])[0]

    def layer_norm(self, x: Value, weight: Value, bias: Value, epsilon: float) -> Value:
        options = {"use_diff_of_squares": 1}
        if self.module.traits.has_rowwise_layer_norm:  # The plugin has a second output type, so it is told which.
            options |= {"out_type_id": TYPE_IDS[self.dtype], "quant_mode": int(self.mode)}
        return self._norm("LayernormQuantization", [x, weight, bias], epsilon, options)


class RowwiseQuantizer(Quantizer):
    kernel = kernels.Fp8Rowwise
    dtype = "fp8"
    mode = FP8_ROWWISE

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        if module.config.quantization.clamp_val:
            self.clamp = module.parameter("clamp_val", (2,), "float32", stored=False)

    def quantize(self, x: Value, reader: kernels.LinearKernel) -> Value:
        return self.by_token(x)

    def layer_norm(self, x: Value, weight: Value, bias: Value, epsilon: float) -> Value:
        return self._norm("LayernormQuantization", [x, weight, bias], epsilon, self._typed_options())


def quantizer_for(module: Module, is_norm: bool = False, rowwise: bool = True) -> Quantizer | None:
    """The quantizer of a norm, an attention or an MLP, if it has one. Not every module has a `rowwise` form."""
    quantization = module.config.quantization
    if has_smooth_quant_plugins(quantization):  # TensorRT-LLM does not consult exclude_modules for these.
        return None if module.path == "transformer.ln_f" else SmoothQuantizer(module, is_norm)
    if rowwise and is_rowwise(module, module.path):
        return RowwiseQuantizer(module)
    return None


def is_rowwise(module: Module, path: str) -> bool:
    """Whether FP8 rowwise covers what is at `path`, in the same block as `module`."""
    config, mapping = module.config, module.mapping
    if not config.quantization.is_fp8_rowwise:
        return False
    excluded = config.quantization.exclude_modules
    patterns = list(excluded or ())
    if excluded is None or module.traits.rowwise_always_spares_final_norm:
        patterns.append("*ln_f")
    if config.quantization.use_meta_recipe:  # Only the MLPs, and not those of the first and the last block.
        blocks = config.stage_blocks
        if module.block == 0 or (mapping.is_last_pp_rank() and module.block == blocks[-1]):
            return False
        patterns += ["*input_layernorm", "*attention"]
    return not any(fnmatchcase(path, pattern) for pattern in patterns)


def _with_scales(outputs: Sequence[Value]) -> Value:
    return Scaled(outputs[0], outputs[1]) if len(outputs) > 1 else outputs[0]
