"""The feed-forward half of a decoder block."""

from __future__ import annotations

from abc import ABC, abstractmethod

from trtllm_lens.backends.tensorrt.embedded.functional.collectives import NO_FUSION, ReduceFusion
from trtllm_lens.backends.tensorrt.embedded.functional.compute import quantize
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import concat
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.layers.activations import ACTIVATIONS, GATED_ACTIVATIONS, activate, gated
from trtllm_lens.backends.tensorrt.embedded.layers.linear import Linear, RowLinear
from trtllm_lens.backends.tensorrt.embedded.layers.lora import Lora
from trtllm_lens.backends.tensorrt.embedded.limits import USE_UPSTREAM, tp_size_fix, unsupported
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.backends.tensorrt.embedded.quant_modes import (
    has_smooth_quant_plugins,
    is_excluded,
    quantizes_layer_by_layer,
)
from trtllm_lens.backends.tensorrt.embedded.quantization.kernels import Fp8, LinearKernel
from trtllm_lens.backends.tensorrt.embedded.quantization.quantizers import is_rowwise, quantizer_for
from trtllm_lens.dtypes import TYPE_IDS
from trtllm_lens.errors import InputError

_FUSABLE_ACTIVATIONS = ("silu", "gelu")
_GATE_AND_UP = "mlp_gate_up"


class FeedForward(Module, ABC):
    """`fc` widens the hidden state to `width`, split over the ranks, and `proj` brings it back."""

    fc: Linear

    def __init__(self, parent: Module, name: str, width: int, activation: str, bias: bool, lora: bool = True) -> None:
        super().__init__(parent, name)
        names = [name for name in (*ACTIVATIONS, *GATED_ACTIVATIONS) if name not in self.traits.lacking_activations]
        if activation not in names:
            known = ", ".join(names)
            raise InputError(
                f"{self.config.origin}: hidden_act {activation} is not one of {known}. Correct it. {USE_UPSTREAM}"
            )
        self.width = width
        self.activation = activation
        self.has_bias = bias
        self.takes_lora = lora
        self.quantizer = quantizer_for(self)
        is_targeted = lora and _GATE_AND_UP in self.context.adapters.targets
        self.adapts_halves_as_one = is_targeted and self.traits.adapts_gate_and_up_as_one
        if self.adapts_halves_as_one and not isinstance(self, FusedGatedMLP):
            problem = f"The LoRA target {_GATE_AND_UP} needs a fused MLP, and {self.path} is not fused."
            raise self.failure(problem, "Adapt mlp_h_to_4h and mlp_gate instead.", "flag-conflict")
        self._kernel = self.quantizer.kernel if self.quantizer else None
        self._declare_expansion()
        target = "mlp_4h_to_h" if lora else ""
        hidden_size = self.config.hidden_size
        self.proj = RowLinear(self, "proj", width, hidden_size, bias=bias, lora_target=target, kernel=self._kernel)

    @abstractmethod
    def _declare_expansion(self) -> None: ...

    @abstractmethod
    def _expand(self, x: Value) -> Value: ...

    @scoped
    def expand(self, x: Value) -> Value:
        """What `proj` reads."""
        wide = self._expand(x)
        return self.quantizer.quantize(wide, self.proj.kernel) if self.quantizer else wide

    def __call__(self, x: Value, unfused: ReduceFusion = NO_FUSION) -> Value:
        return self.proj(self.expand(x), unfused)

    def fused(self, x: Value, fusion: ReduceFusion) -> tuple[Value, Value]:
        return self.proj.fused(self.expand(x), fusion)

    def _linear(self, name: str, width: int, lora_target: str = "", kernel: type[LinearKernel] | None = None) -> Linear:
        target = lora_target if self.takes_lora else ""
        kernel = self._kernel or kernel
        return Linear(self, name, self.config.hidden_size, width, bias=self.has_bias, lora_target=target, kernel=kernel)

    def _declare_halves(self, name: str, width: int, kernel: type[LinearKernel] | None = None) -> None:
        """One GEMM whose output is cut in two, a value and its gate."""
        self.fc = self._linear(name, width, kernel=kernel)
        self._require_even_halves()
        ranks, hidden_size = self.mapping.tp_size, self.config.hidden_size
        name, widths = "lora", dict.fromkeys(("mlp_h_to_4h", "mlp_gate"), self.width // ranks)
        if self.adapts_halves_as_one:
            if self.plugins.dora_plugin:  # TensorRT-LLM runs the LoRA plugin a second time where it means DoRA's.
                raise unsupported(f"--dora_plugin with the LoRA target {_GATE_AND_UP}")
            name, widths = "fused_gate_up_lora", {_GATE_AND_UP: 2 * self.width // ranks}
        self.lora = Lora.if_targeted(self, name, hidden_size, widths) if self.takes_lora else None

    def _both_halves(self, x: Value) -> Value:
        both = self.fc(x)
        if not self.lora:
            return both
        updates = self.lora(x)[::-1]  # The gate comes first in the GEMM.
        return self.lora.rescaled(both + (concat(updates, -1) if len(updates) > 1 else updates[0]))

    def _require_even_halves(self) -> None:
        if self.fc.out_features % 2:
            problem = (
                f"The MLP's width of {self.width} does not divide by tp_size {self.mapping.tp_size}: "
                f"each rank gets {self.fc.out_features} gate and up columns, which do not split in two."
            )
            raise self.failure(problem, tp_size_fix(self.config, self.width), "intermediate-not-divisible")


class MLP(FeedForward):
    """One GEMM and an activation. With swiglu, the GEMM is twice as wide and the activation gates it."""

    def _declare_expansion(self) -> None:
        if self.activation in GATED_ACTIVATIONS:
            self._declare_halves("fc", self.width * (2 if self.activation == "swiglu" else 1))
            if self.lora and self.lora.dora:
                problem = f"--dora_plugin fails on {self.path}, whose one GEMM takes both mlp_h_to_4h and mlp_gate."
                raise self.failure(problem, "Remove --dora_plugin, or one of those targets.", "flag-conflict")
        else:
            self.fc = self._linear("fc", self.width, "mlp_h_to_4h")

    def _expand(self, x: Value) -> Value:
        wide = self._both_halves(x) if self.activation in GATED_ACTIVATIONS else self.fc(x)
        return activate(wide, self.fc.out_features, self.activation)


class GatedMLP(FeedForward):
    """Two GEMMs read the input; the activation of `fc` scales the output of `gate`."""

    def _declare_expansion(self) -> None:
        if self.activation in GATED_ACTIVATIONS and self.activation != "swiglu":
            problem = f"hidden_act {self.activation} halves one side of a gated MLP, so the two sides do not match."
            raise self.failure(problem, f"Use hidden_act {GATED_ACTIVATIONS[self.activation]}.", "model-config")
        self.fc = self._linear("fc", self.width * (2 if self.activation == "swiglu" else 1), "mlp_h_to_4h")
        self.gate = self._linear("gate", self.width, "mlp_gate")
        if self.activation == "swiglu":
            self._require_even_halves()

    def _expand(self, x: Value) -> Value:
        return activate(self.fc(x), self.fc.out_features, self.activation) * self.gate(x)


class FusedGatedMLP(FeedForward):
    """The gated MLP with both input GEMMs as one."""

    def _declare_expansion(self) -> None:
        self._declare_halves("fused_fc", 2 * self.width, Fp8 if self._fuses_fp8() else LinearKernel)
        wants_plugin = self.plugins.gemm_swiglu_plugin or self.plugins.low_latency_gemm_swiglu_plugin
        self.uses_plugin = bool(wants_plugin) and not self.quantizer
        if self.uses_plugin and isinstance(self.fc.kernel, Fp8):  # The plugin reads the weight [input, output].
            self.fc.kernel.weight = self.fc.parameter("weight", self.fc.kernel.shape[::-1], "fp8")
            self.fc.kernel.is_managed = False

    def _fuses_fp8(self) -> bool:
        config, fc, gate = self.config, self.path_of("fc"), self.path_of("gate")
        if not quantizes_layer_by_layer(config.quantization):
            return False
        is_plain = _counts_as_unquantized(self, fc)
        if is_plain and is_excluded(config, gate):
            return False
        if is_plain or any(is_excluded(config, path) for path in (fc, gate, "fused_fc")):
            raise self.failure(
                f"TensorRT-LLM can fuse an MLP that is excluded from {config.quantization.quant_algo} only if "
                f"exclude_modules has the exact path {fc}, and covers {gate} too.",
                "Name both in full, or build with use_fused_mlp off.",
                "quantization",
            )
        return True

    def _expand(self, x: Value) -> Value:
        if self.uses_plugin:
            return self._gemm_swiglu(x)
        return gated(self._both_halves(x), self.fc.out_features, self.activation)

    def _gemm_swiglu(self, x: Value) -> Value:
        """The GEMM, the gate and the quantization of the result, as one FP8 kernel."""
        low_latency = self.plugins.low_latency_gemm_swiglu_plugin
        flag = "--low_latency_gemm_swiglu_plugin" if low_latency else "--gemm_swiglu_plugin"
        kernel = self.fc.kernel
        if not isinstance(kernel, Fp8) or not isinstance(self.proj.kernel, Fp8):
            fix = f"Remove {flag}, or quantize the model to FP8."
            raise self.failure(f"{flag} needs FP8 weights.", fix, "flag-conflict")
        adapted = self.takes_lora and {"mlp_h_to_4h", "mlp_gate"} & set(self.context.adapters.targets)
        if self.activation != "silu" or self.has_bias or adapted or self.adapts_halves_as_one:
            problem = f"{flag} works only with hidden_act silu, no mlp_bias, and no LoRA on the gate or up GEMM."
            raise self.failure(problem, f"Remove {flag}.", "flag-conflict")
        if x.dtype != "fp8":
            x = quantize(x, kernel.input_scale.value.cast(self.config.dtype), "fp8")
        fields = {"type_id": TYPE_IDS["fp8"], "scale_d0": 1.0, "scale_d1": 1.0, "scale_output": 1.0}
        if low_latency:
            return self.net.plugin("LowLatencyGemmSwiglu", fields, [x, kernel.weight.value])[0]
        no_bias = self.net.table((self.config.hidden_size,), "fp8")
        return self.net.plugin("GemmSwiglu", fields | {"has_bias": 0}, [x, kernel.weight.value, no_bias])[0]


def _counts_as_unquantized(module: Module, fc: str) -> bool:
    """When it fuses an MLP, TensorRT-LLM does not read exclude_modules as patterns: it looks for the path of `fc`."""
    names = module.config.quantization.exclude_modules or ()
    starts = tuple(name[:-1] for name in names if name.endswith("*")) if module.traits.fuses_excluded_mlps else ()
    return fc in names or fc.startswith(starts)


def gated_mlp(parent: Module, name: str, width: int, activation: str, bias: bool, lora: bool = True) -> FeedForward:
    """A gated MLP, fused where the build asks for that and TensorRT-LLM can do it."""
    quantization, path = parent.config.quantization, parent.path_of(name)
    can_fuse = quantization.quant_algo in (None, "FP8") or is_rowwise(parent, path)
    if parent.traits.fuses_excluded_mlps and not has_smooth_quant_plugins(quantization):
        can_fuse = can_fuse or _counts_as_unquantized(parent, f"{path}.fc")
    fused = parent.context.build.use_fused_mlp and activation in _FUSABLE_ACTIVATIONS and can_fuse
    return (FusedGatedMLP if fused else GatedMLP)(parent, name, width, activation, bias, lora)
