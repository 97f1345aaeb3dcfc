"""Llama, and the models that TensorRT-LLM builds with its code: Mistral, Mixtral, Granite and others."""

from __future__ import annotations

from collections.abc import Mapping

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.embedded.decoder import DecoderBlock, Transformer
from trtllm_lens.backends.tensorrt.embedded.functional.collectives import FusionOp, ReduceFusion
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.activations import GATED_ACTIVATIONS
from trtllm_lens.backends.tensorrt.embedded.layers.attention import Attention
from trtllm_lens.backends.tensorrt.embedded.layers.heads import Heads
from trtllm_lens.backends.tensorrt.embedded.layers.mlp import FeedForward, gated_mlp
from trtllm_lens.backends.tensorrt.embedded.layers.moe import MixtureOfExperts, has_experts
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import Positions
from trtllm_lens.backends.tensorrt.embedded.limits import unsupported
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.quantization.fp4 import Nvfp4
from trtllm_lens.backends.tensorrt.embedded.quantization.kernels import Fp8

# Only the draft layers inside an EAGLE model change these.
_EAGLE_FIELDS = {
    "fc_after_embed": False,
    "use_input_layernorm_in_first_layer": True,
    "use_last_layernorm": True,
    "layer_idx_offset": 0,
}


def _multiplier(module: Module, name: str) -> float | None:
    """One of Granite's factors. A release that has them multiplies in every model of this family, if only by 1."""
    config = module.config
    return ConfigFields(config.extras, config.origin).number(name, 1.0) if module.traits.llama_has_multipliers else None


def _times(x: Value, factor: float | None) -> Value:
    return x if factor is None else x * factor


class LLaMADecoderLayer(DecoderBlock):
    def declare(self) -> None:
        config = self.config
        for name, usual in _EAGLE_FIELDS.items():
            if config.get(name) != usual:
                raise unsupported(f"{config.origin}: {name} {str(config.get(name)).lower()}")
        positions = Positions("rope_gpt_neox", config.rotary_base, config.rotary_scaling)
        q_scaling = 1 / (_multiplier(self, "attention_multiplier") or 1)
        heads = Heads.of(self, positions, q_scaling=q_scaling, tells_tp_rank=True, context_parallel=True)
        self.multiplier = _multiplier(self, "residual_multiplier")
        self.input_layernorm = RmsNorm(self, "input_layernorm")
        self.attention = Attention(self, heads, bias=config.attn_bias)
        sizes = (config.intermediate_size, config.hidden_act, config.mlp_bias)
        self.mlp = MixtureOfExperts(self, "mlp", *sizes) if has_experts(self) else gated_mlp(self, "mlp", *sizes)
        self.post_layernorm = RmsNorm(self, "post_layernorm")
        if config.residual_mlp:
            activation = GATED_ACTIVATIONS.get(config.hidden_act, config.hidden_act)
            self.residual_layernorm = RmsNorm(self, "residual_layernorm")
            self.residual_mlp = gated_mlp(self, "residual_mlp", config.hidden_size, activation, config.mlp_bias, False)

    @scoped
    def __call__(self, x: Value) -> Value:
        attended = self._attend(self.input_layernorm(x), x)
        if self.config.residual_mlp:  # Arctic: a small MLP follows attention, and the main one runs beside both.
            attended = x + attended
            return attended + self.residual_mlp(self.residual_layernorm(attended)) + self.mlp(self.post_layernorm(x))
        x = self._add(x, attended)
        if self.plugins.pp_reduce_scatter and self.feeds_next_stage and isinstance(self.mlp, MixtureOfExperts):
            return self.mlp.scattered(self.post_layernorm(x), x)
        return self._add(x, self.mlp(self.post_layernorm(x)))

    def _attend(self, normalized: Value, x: Value) -> Value:
        return self.attention(normalized, self.post_layernorm.after_all_reduce(FusionOp.NONE, x))

    def _add(self, x: Value, update: Value) -> Value:
        return x + _times(update, self.multiplier)

    @scoped
    def fused(self, x: Value, normalized: Value | None, following: DecoderBlock | None) -> tuple[Value, Value | None]:
        flag = "--reduce_fusion" if self.plugins.reduce_fusion else "--norm_quant_fusion"
        if self.config.residual_mlp:
            raise self.failure(f"{flag} does not work with residual_mlp.", f"Use {flag} disable.", "flag-conflict")
        run = self._with_fused_all_reduces if self.plugins.reduce_fusion else self._with_quantizing_norms
        next_block = following if isinstance(following, LLaMADecoderLayer) else None
        return run(x, normalized or self.input_layernorm(x), next_block)

    def _with_fused_all_reduces(
        self, x: Value, normalized: Value, following: LLaMADecoderLayer | None
    ) -> tuple[Value, Value | None]:
        op, user_buffer = FusionOp.RESIDUAL_RMS_NORM, self.plugins.user_buffer
        if user_buffer and self.traits.all_reduce_names_quantization:
            op = FusionOp.RESIDUAL_RMS_NORM_QUANT_FP8
        fusion = self.post_layernorm.after_all_reduce(op, x, self._mlp_input_scale() if user_buffer else None)
        normalized, x = self.attention.fused(normalized, fusion)
        if following:
            scale = self._copied_scale() if user_buffer else None  # That of the next QKV's input.
            normalized, x = self.mlp.fused(normalized, following.input_layernorm.after_all_reduce(op, x, scale))
            return x, normalized
        if user_buffer:
            output, x = self.mlp.fused(normalized, ReduceFusion(FusionOp.LAST_PROCESS_FOR_UB, x))
            return self._add(x, output), None
        return self._add(x, self.mlp(normalized)), None

    def _mlp_input_scale(self) -> Value:
        """With user buffers, each all-reduce also quantizes to FP8 for the GEMM that follows."""
        kernel = self.mlp.fc.kernel if isinstance(self.mlp, FeedForward) else None
        if isinstance(kernel, Nvfp4):
            problem = "With NVFP4, TensorRT-LLM's code for --user_buffer fails: it makes a scale in float64."
            raise self.failure(problem, "Use --user_buffer disable.", "flag-conflict")
        if not isinstance(kernel, Fp8) or not isinstance(self.attention.qkv.kernel, Fp8):
            problem = "--user_buffer needs an FP8 model, with no experts and no excluded blocks."
            raise self.failure(problem, "Use --user_buffer disable.", "flag-conflict")
        return self._copied_scale() if self.traits.all_reduce_names_quantization else kernel.input_scale.value

    def _copied_scale(self) -> Value:
        """TensorRT-LLM copies the value of a scale into a constant. It is in the checkpoint, and stands as 1 here."""
        return self.net.literal([1.0], "float32")

    def _with_quantizing_norms(
        self, x: Value, normalized: Value, following: LLaMADecoderLayer | None
    ) -> tuple[Value, Value | None]:
        mlp, kernels = self.mlp, [following.attention.qkv.kernel] if following else []
        kernel = mlp.fc.kernel if isinstance(mlp, FeedForward) else None
        if not isinstance(kernel, Nvfp4) or not all(isinstance(other, Nvfp4) for other in kernels):
            problem = "--norm_quant_fusion needs an NVFP4 model, with no experts and no excluded blocks."
            raise self.failure(problem, "Use --norm_quant_fusion disable.", "flag-conflict")
        assert isinstance(mlp, FeedForward)
        attended = self._attend(normalized, x)
        normalized, attended = self.post_layernorm.add_and_quantize(attended, x, kernel.input_scale.value)
        if not following:  # TensorRT-LLM adds to the block's input here, and so leaves attention out of the residual.
            return self._add(x, mlp(normalized)), None
        norm, scale = following.input_layernorm, self._copied_scale()
        output = mlp(normalized, norm.after_all_reduce(FusionOp.NONE, attended, scale))
        normalized, x = norm.add_and_quantize(output, attended, scale)
        return x, normalized


class LLaMAModel(Transformer):
    block_class = LLaMADecoderLayer

    def __init__(self, model: Module) -> None:
        super().__init__(model)
        self.logit_multiplier = _multiplier(self, "output_multiplier_scale")

    def embed(self, words: Value) -> Value:
        return _times(words, _multiplier(self, "embedding_multiplier"))


class LLaMAForCausalLM(PretrainedModel):
    transformer_class = LLaMAModel
    architectures = (
        "LlamaForCausalLM",
        "MistralForCausalLM",
        "MixtralForCausalLM",
        "ArcticForCausalLM",
        "ExaoneForCausalLM",
        "InternLMForCausalLM",
        "InternLM2ForCausalLM",
        "SkyworkForCausalLM",
        "GraniteForCausalLM",
        "GraniteMoeForCausalLM",
    )

    def flag_pitfalls(self, build_config: BuildConfig) -> Mapping[str, str]:
        if not build_config.plugin_config.norm_quant_fusion:
            return {}
        return {
            "norm_quant_fusion": "With norm_quant_fusion, the last block of each stage adds its MLP's output to the "
            "block's input, and so drops attention's output from the residual. The last TensorRT back end does "
            "that, and it is drawn so. Check the engine's accuracy, or use --norm_quant_fusion disable."
        }
