"""NVFP4: 4-bit floats, with an FP8 scale for each 16 inputs and a float32 scale for those scales."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import gemm_all_reduce
from trtllm_lens.backends.tensorrt.embedded.functional.compute import (
    dequantize,
    dequantize_blocks,
    matmul,
    quantize_blocks,
)
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.module import Module
from trtllm_lens.backends.tensorrt.embedded.quantization.kernels import LinearKernel
from trtllm_lens.dtypes import TYPE_IDS

BLOCK = 16
FP4_MAX = 6.0
_SCALE_TILE = (128, 4)  # The plugins read the block scales interleaved, in whole tiles.


def blocks_in(module: Module, inputs: int) -> int:
    if inputs % BLOCK:
        problem = f"NVFP4 scales {BLOCK} inputs at a time, and each rank's {module.path} has {inputs}."
        raise module.failure(problem, "Use a smaller tp_size, or another quant_algo.", "quantization")
    return inputs // BLOCK


class Nvfp4(LinearKernel):
    """Both sides of the GEMM are FP4. The layer quantizes its input, unless the layer before it has."""

    prefix = "FP4"
    is_managed = False
    gather_axis = 1
    takes_dora = False
    reads = ("fp4", "fp8")

    def declare(self) -> None:
        layer, blocks = self.layer, (self.shape[0], blocks_in(self.layer, self.shape[1]))
        tiled = tuple(size + -size % tile for size, tile in zip(blocks, _SCALE_TILE, strict=True))
        self.weight = layer.parameter("weight", self.shape, "fp4")
        self.block_scales = layer.parameter("weights_block_scaling_factor", blocks, "fp8")
        self.tiled_scales = layer.parameter("weights_block_scaling_factor_interleaved", tiled, "fp8")
        self.weight_scale = layer.parameter("weights_global_scaling_factor", (1,), "float32")
        self.input_scale = layer.parameter("activation_global_scaling_factor", (1,), "float32")
        self.alpha = layer.parameter("alpha", (1,), "float32")

    def multiply(self, x: Value) -> Value:
        x, weight, dtype = self._quantized(x), self.weight.value, self.layer.dtype
        if self.plugins.gemm_plugin == "nvfp4":
            fields = {"sv_vec_size": BLOCK, "output_type_id": TYPE_IDS[dtype]}
            return x.net.plugin("Fp4Gemm", fields, [x, x.scales, weight, self.tiled_scales.value, self.alpha.value])[0]
        wide_weight = dequantize_blocks(Scaled(weight, self.block_scales.value), self.weight_scale.value)
        return matmul(dequantize_blocks(x, self.input_scale.value), wide_weight, transpose=True).cast(dtype)

    def multiply_and_sum(self, x: Value) -> Value:
        dtype = self.layer.dtype
        if self.plugins.gemm_allreduce_plugin != dtype:
            problem = f"With NVFP4, --gemm_allreduce_plugin must run in the model's type, {dtype}."
            raise self.layer.failure(problem, f"Use --gemm_allreduce_plugin {dtype}.", "plugin-type")
        weight = Scaled(self.weight.value, self.tiled_scales.value)
        return gemm_all_reduce(self._quantized(x), weight, dtype, self.alpha.value)

    def adapter_input(self, x: Value) -> Value:
        fix = "Adapt only attn_q, attn_k and attn_v, or use another quant_algo."
        raise self.layer.failure(f"{self.layer.path} is NVFP4, which has no LoRA.", fix, "flag-conflict")

    def _quantized(self, x: Value) -> Scaled:
        if isinstance(x, Scaled):
            return x
        if self.plugins.gemm_plugin == "nvfp4":
            return Scaled(*x.net.plugin("QuantizeToFP4", {}, [x, 1.0 / self.input_scale.value]))
        if x.dtype == "fp8":  # From FP8 attention. The constant is FP4_MAX times the input's scale.
            x = dequantize(x, x.net.literal([FP4_MAX], "float32"), "float32", axis=0)
        return quantize_blocks(x, self.input_scale.value, BLOCK)
