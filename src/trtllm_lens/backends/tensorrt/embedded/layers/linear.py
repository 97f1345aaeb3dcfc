"""Linear layers, split over the tensor-parallel ranks by output columns or by input rows."""

from __future__ import annotations

from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import (
    NO_FUSION,
    FusionOp,
    ReduceFusion,
    all_gather_along,
    all_reduce,
)
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.lora import Lora
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.quant_modes import is_excluded, quantizes_layer_by_layer
from trtllm_lens.backends.tensorrt.embedded.quantization.fp4 import Nvfp4
from trtllm_lens.backends.tensorrt.embedded.quantization.kernels import (
    Fp8,
    Groupwise,
    Int8Qdq,
    LinearKernel,
    LinearLayer,
    WeightOnly,
)

_KERNELS: dict[str | None, type[LinearKernel]] = {"FP8": Fp8, "NVFP4": Nvfp4, "W8A8_SQ_PER_CHANNEL": Int8Qdq}


def kernel_class(layer: Module) -> type[LinearKernel]:
    """The kernel of a linear layer that its parent does not quantize as a whole."""
    quantization = layer.config.quantization
    if not quantizes_layer_by_layer(quantization) or is_excluded(layer.config, layer.path):
        return LinearKernel
    if quantization.is_weight_only:
        return Groupwise if quantization.is_groupwise else WeightOnly
    return _KERNELS[quantization.quant_algo]


class Shard(LinearLayer):
    """This rank's part of a linear layer. Like TensorRT-LLM's, it rounds down a size that does not divide.

    The config decides how the weight is quantized, unless the parent names a `kernel`. A layer that is not `split`
    is whole on every rank. One with a `dtype` of its own keeps it under any GEMM plugin.
    """

    def __init__(
        self,
        parent: Module,
        name: str,
        in_features: int,
        out_features: int,
        *,
        bias: bool = False,
        lora_target: str = "",
        kernel: type[LinearKernel] | None = None,
        split: bool = True,
        dtype: str | None = None,
    ) -> None:
        super().__init__(parent, name)
        self.ranks = self.mapping.tp_size if split else 1
        self.dtype = dtype or self.config.dtype
        self.is_strict = dtype is not None
        kernel = kernel or kernel_class(self)
        self.prefix = kernel.prefix
        tile = kernel.alignment(self.config.quantization)
        self.in_features = self._share(in_features, tile, self.splits_input)
        self.out_features = self._share(out_features, tile, not self.splits_input)
        self.kernel = kernel(self)
        self.bias = self.parameter("bias", (self.out_features,), self.dtype) if bias else None
        self.lora = Lora.if_targeted(self, "lora", self.in_features, {lora_target: self.out_features})

    def _share(self, size: int, tile: int, is_split: bool) -> int:
        if is_split:
            size -= size % self.ranks
        if tile:
            size += -size % (tile * self.ranks)
        return size // self.ranks if is_split else size

    @property
    def has_separate_bias(self) -> bool:
        return self.bias is not None and not self.kernel.adds_bias

    def manage_weights(self) -> None:
        self.kernel.manage()

    @scoped
    def product(self, x: Value) -> Value:
        """This rank's matrix product, with no separate bias and no exchange."""
        y = self.kernel.multiply(self._readable(x))
        if not self.lora:
            return y
        y = y + self.lora(self.kernel.adapter_input(x))[0]
        return self.lora.rescaled(y) if self.kernel.takes_dora else y

    def _readable(self, x: Value) -> Value:
        if x.dtype in ("fp4", "fp8", "int8") and x.dtype not in self.kernel.reads:
            fix = "Make quantization.exclude_modules cover both or neither."
            if self.path.endswith("attention.dense") and self.plugins.use_fp8_context_fmha:
                fix = "Use --use_fp8_context_fmha disable --use_paged_context_fmha disable."
            problem = f"{self.path} is not quantized, but the layer before it quantizes its input."
            raise self.failure(problem, fix, "quantization")
        return x

    @scoped
    def add_bias(self, x: Value) -> Value:
        return x + self.bias.value.cast(x.dtype) if self.bias and self.has_separate_bias else x


class Linear(Shard):
    """Each rank computes some of the output columns."""

    splits_input = False

    @scoped
    def __call__(self, x: Value) -> Value:
        return self.add_bias(self.product(x))

    @scoped
    def gathered(self, x: Value) -> Value:
        """All of the columns, on every rank."""
        y = self(x)
        return y if self.ranks == 1 else all_gather_along(y, self.ranks, self.kernel.gather_axis)


class RowLinear(Shard):
    """Each rank reads some of the input's columns, so the ranks' products have to be summed."""

    splits_input = True

    @scoped
    def __call__(self, x: Value, unfused: ReduceFusion = NO_FUSION) -> Value:
        y = self._summed_by_gemm(x)
        if y is None:
            y = self.product(x)
            y = all_reduce(y, unfused)[0] if self.ranks > 1 else y
        return self.add_bias(y)

    def partial(self, x: Value) -> Value:
        """This rank's term of the sum, for a caller that adds more to it before one all-reduce."""
        self._reject_summing_gemm(x, "shares its all-reduce with another layer", "Remove --gemm_allreduce_plugin.")
        return self.add_bias(self.product(x))

    @scoped
    def _summed_by_gemm(self, x: Value) -> Value | None:
        """With --gemm_allreduce_plugin, the GEMM does the all-reduce, even on one rank."""
        y = self.kernel.multiply_and_sum(self._readable(x)) if self.plugins.gemm_allreduce_plugin else None
        if y and self.lora:
            problem = f"--gemm_allreduce_plugin does not work with LoRA on {self.path}."
            raise self.failure(problem, "Remove --gemm_allreduce_plugin.", "flag-conflict")
        return y

    def _reject_summing_gemm(self, x: Value, reason: str, fix: str) -> None:
        if self._summed_by_gemm(x):
            raise self.failure(
                f"--gemm_allreduce_plugin cannot serve {self.path}, which {reason}.", fix, "flag-conflict"
            )

    @scoped
    def fused(self, x: Value, fusion: ReduceFusion) -> tuple[Value, Value]:
        """The layer, with the residual add and the next norm done by its all-reduce: (normalized, residual)."""
        fix = "Remove --gemm_allreduce_plugin, or use --reduce_fusion disable."
        self._reject_summing_gemm(x, "leaves its sum to --reduce_fusion", fix)
        y = self.product(x)
        if self.bias and self.has_separate_bias:
            if fusion.op is not FusionOp.RESIDUAL_RMS_NORM:
                problem = f"TensorRT-LLM cannot fuse the all-reduce of {self.path} here, because it has a bias."
                raise self.failure(problem, "Use --reduce_fusion disable.", "flag-conflict")
            fusion = replace(fusion, bias=self.bias.value)
        normalized, residual = all_reduce(y, fusion)
        return normalized, residual
