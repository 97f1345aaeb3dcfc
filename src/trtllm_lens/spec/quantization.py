"""Which algorithm a checkpoint stores each of its modules in. This is the one reader of `quant_method`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.spec.model import ModelSpec, text_config
from trtllm_lens.spec.module_patterns import patterns_of, plain_name
from trtllm_lens.spec.validation import Count, convert, read_struct

MODELOPT_KEY = "hf_quant_config"
FLAT_MODELOPT = "ModelOpt's, with no `quantization` object in hf_quant_config.json"
LAYERS_KEY = "quant_cfg"  # The file that gives each module's algorithm, where hf_quant_config.json mixes several.
STORED_KEY = "stored_algos"  # Ours: each module whose tensors are of another algorithm than the files state.
MIXED = "MIXED_PRECISION"
BLOCK_FP8 = "FP8_BLOCK_SCALES"
ROWWISE = "FP8_PER_CHANNEL_PER_TOKEN"
FP8 = "FP8"
NVFP4 = "NVFP4"
MXFP4 = "MXFP4"  # The GPU and the expert back end decide on the activations' type.
CACHE_ALGOS = {("float", 8): FP8, ("float", 4): NVFP4, ("int", 8): "INT8"}  # By a `kv_cache_scheme`'s type and bits.

_ALIASES = {"FP8_PB_WO": BLOCK_FP8, "FP8_BLOCK": BLOCK_FP8, "NO_QUANT": "", "NONE": "", "NVFP4_AWQ": NVFP4}
# TensorRT-LLM's names for the modules that it fuses, which quant_cfg.json uses.
FUSED_MODULES = {
    "gate_up_proj": ("gate_proj", "up_proj"),
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "fused_a": ("q_a_proj", "kv_a_proj_with_mqa"),
}
_NO_METHOD = "unstated"
_ONE_EXPERT = re.compile(r"(?<=\.experts)\.(\d+\.)?\w+$")


class Scheme(NamedTuple):
    """With no `algo`, a module is not quantized. A `group_size` of 0 is the algorithm's own."""

    algo: str = ""
    group_size: int = 0


UNQUANTIZED = Scheme()


class NumberFormat(Struct, frozen=True):
    """How compressed-tensors quantizes weights, activations or a cache."""

    type: str = "int"
    num_bits: Count = 8
    strategy: str = "tensor"
    group_size: int = 0
    dynamic: bool | str = False

    def __str__(self) -> str:
        """Such as `float8 static tensor`."""
        timing = "static" if str(self.dynamic).lower() == "false" else "dynamic"
        return f"{self.type[:20]}{self.num_bits} {timing} {self.strategy[:20]}".lower()


class CompressedGroup(Struct, frozen=True):
    weights: NumberFormat = NumberFormat()
    input_activations: NumberFormat | None = None
    targets: tuple[str, ...] = ("*",)

    @property
    def scheme(self) -> Scheme:
        weights, has_activations = self.weights, self.input_activations is not None
        bits, size = weights.num_bits, max(weights.group_size, 0)
        if weights.type == "int":
            if has_activations:
                return Scheme("W8A8_SQ_PER_CHANNEL" if bits == 8 else f"W{bits}A8_AWQ", size)
            return Scheme(f"W{bits}A16_GPTQ" if size else f"W{bits}A16", size)
        if bits == 4:
            return Scheme(MXFP4 if size == 32 else NVFP4 if has_activations else "W4A16_NVFP4")
        return Scheme({"block": BLOCK_FP8, "channel": ROWWISE, "group": "MXFP8"}.get(weights.strategy, FP8))

    @property
    def format(self) -> str:
        """Such as `W8A8 INT8` or `FP8 per channel`."""
        weights, activations = self.weights, self.input_activations
        if weights.type == "int":
            return f"W{weights.num_bits}A{activations.num_bits if activations else 16} INT{weights.num_bits}"
        if weights.num_bits == 4:
            return self.scheme.algo
        inputs = activations.strategy if activations else "none"
        scales = f"FP8 per {weights.strategy[:20]}"
        if weights.strategy == "block" and activations and activations.group_size not in (0, 128):
            return f"{scales} of {activations.group_size}"
        if (weights.strategy, inputs) in (("channel", "token"), ("block", "group"), ("tensor", "tensor")):
            return scales
        return f"{scales} with inputs per {inputs[:20]}" if activations else f"{scales} with 16-bit inputs"


class ModelOptScheme(Struct, frozen=True):
    quant_algo: str = ""
    group_size: int | None = None

    @property
    def scheme(self) -> Scheme:
        return Scheme(algo_named(self.quant_algo), max(self.group_size or 0, 0))


class StoredQuantization(ModelOptScheme, frozen=True):
    """A `quantization_config`, or the `quantization` object of an hf_quant_config.json or a converted checkpoint."""

    quant_method: str = ""
    kv_cache_quant_algo: str = ""
    kv_cache_scheme: NumberFormat | str | None = None
    bits: Count | float | None = None
    activation_scheme: str = "dynamic"
    weight_block_size: tuple[int, ...] = ()
    config_groups: dict[str, CompressedGroup] = {}
    quantized_layers: dict[str, ModelOptScheme] = {}
    load_in_4bit: bool | None = None
    load_in_8bit: bool | None = None
    exclude_modules: tuple[str, ...] = ()
    modules_to_not_convert: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ignored_layers: tuple[str, ...] = ()

    @property
    def method(self) -> str:
        if self.quant_method:
            return "modelopt" if self.quant_method.lower().startswith("modelopt") else self.quant_method.lower()
        if self.load_in_4bit is not None or self.load_in_8bit is not None:
            return "bitsandbytes"
        return _NO_METHOD if self.bits else "modelopt"

    @property
    def cache_algo(self) -> str:
        """ModelOpt names it in hf_quant_config.json, and gives a scheme in a `quantization_config`."""
        scheme = self.kv_cache_scheme
        if isinstance(scheme, NumberFormat):
            scheme = CACHE_ALGOS.get((scheme.type, scheme.num_bits))
        return algo_named(self.kv_cache_quant_algo or scheme or "")

    @property
    def excluded(self) -> tuple[str, ...]:
        return (*self.exclude_modules, *self.modules_to_not_convert, *self.ignore, *self.ignored_layers)

    @property
    def method_scheme(self) -> Scheme | None:
        """The scheme of most modules, or None for a method whose types and scales are not known."""
        method = self.method
        if method == "modelopt":
            return self.scheme
        if method == "fp8" and self.weight_block_size in ((), (128, 128)):
            return Scheme(BLOCK_FP8 if self.weight_block_size else FP8)
        if method in ("mxfp4", "mxfp8", "fbgemm_fp8"):
            return Scheme(ROWWISE if method == "fbgemm_fp8" else method.upper())
        if method in ("awq", "gptq"):
            group = 128 if self.group_size is None else self.group_size
            plain = f"W{self.bits or 4}A16"
            return Scheme(f"{plain}_{method.upper()}", group) if group > 0 else Scheme(plain)
        if method == "compressed-tensors":
            return self.targets[-1][1] if self.targets else UNQUANTIZED
        return None

    @property
    def format(self) -> str:
        """The way of storing, as far as loaders tell one from another."""
        if self.method == "fp8":
            blocks = "×".join(map(str, self.weight_block_size[:2]))
            return f"fp8 in blocks of {blocks}" if blocks else f"fp8 per tensor, {self.activation_scheme[:20]}"
        if self.method == _NO_METHOD:
            return f"of {self.bits} bits with no quant_method"
        if self.method != "compressed-tensors":
            return self.method[:40]
        if not self.config_groups:
            return "compressed-tensors with no config_groups"
        formats = {group.format for group in self.config_groups.values()}
        return f"compressed-tensors {formats.pop() if len(formats) == 1 else 'in several formats'}"

    @property
    def targets(self) -> tuple[tuple[tuple[str, ...], Scheme], ...]:
        """The patterns of each group of compressed-tensors, with its scheme. The group of all modules comes last."""
        groups = self.config_groups.values() if self.method == "compressed-tensors" else ()
        found = [(tuple("*" if name == "Linear" else name for name in x.targets) or ("*",), x.scheme) for x in groups]
        return tuple(sorted(found, key=lambda entry: patterns_of(entry[0]).match("any")))


@dataclass(frozen=True)
class Quantization:
    """`stated` is what the checkpoint says that its weights are, and `algo` what the network takes them for.

    `own` holds the modules that are listed with a scheme of their own. The others have the scheme of the first of
    `targets` that names them, if there are any, or else that of `experts` or of the `rest`.
    """

    algo: str = ""
    stated: Scheme = UNQUANTIZED
    kv_cache_algo: str = ""
    group_size: int = 0
    excluded: tuple[str, ...] = ()
    excludes_by_ending: bool = False
    own: Mapping[str, Scheme] = field(default_factory=dict)
    targets: tuple[tuple[tuple[str, ...], Scheme], ...] = ()
    experts: Scheme = UNQUANTIZED
    rest: Scheme = UNQUANTIZED
    format: str = ""  # MODELOPT_KEY, FLAT_MODELOPT, or that of the `quantization_config`.
    groups: tuple[str, ...] = ()  # The names of compressed-tensors' groups.
    unknown_method: str = ""  # The `quant_method`, where its types and scales are not known.
    _in_blocks: dict[object, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def read(cls, config: Mapping[str, Any], origin: str = "config") -> Quantization:
        """`config` is a Hugging Face model's. An hf_quant_config.json in it wins over its `quantization_config`."""
        published = _stored(text_config(config), origin, "quantization_config")
        nested = _stored(config, origin, MODELOPT_KEY, "quantization")
        modelopt = nested or _stored(config, origin, MODELOPT_KEY)
        resolved = _stored(config, origin, "quantization")  # What a front end made of it.
        if modelopt and modelopt.scheme.algo == MIXED and (layers := _stored(config, origin, LAYERS_KEY)):
            cache_algo = layers.kv_cache_quant_algo or modelopt.kv_cache_quant_algo
            listed = layers.quantized_layers or modelopt.quantized_layers
            modelopt = replace(modelopt, quantized_layers=listed, kv_cache_quant_algo=cache_algo)
        stored = modelopt or published or StoredQuantization()
        is_modelopt = stored is not published or bool(stored.quant_algo)
        known = stored.scheme if is_modelopt else stored.method_scheme
        scheme = known or Scheme(stored.method.upper()[:40])
        in_tensors = convert(config.get(STORED_KEY) or {}, dict[str, str], origin, STORED_KEY)
        if in_tensors and not scheme.algo:
            scheme = Scheme(MIXED)
        is_for_experts = MXFP4 in scheme.algo and ModelSpec.read(config).experts
        rest = UNQUANTIZED if is_for_experts or scheme.algo == MIXED else scheme
        if scheme.algo == MIXED and published and published.method == "fp8":
            rest = published.method_scheme or rest  # What was not requantized stays as it was published.
        experts = rest if scheme.algo == MIXED else scheme
        if not is_modelopt and scheme.algo == BLOCK_FP8 and config.get("expert_dtype") == "fp4":
            experts = Scheme(MXFP4)
        form = MODELOPT_KEY if nested else FLAT_MODELOPT if modelopt else ""
        if stored is published and (scheme.algo or stored.quant_method):
            form = stored.format
        return cls(
            algo=resolved.quant_algo if resolved else scheme.algo,
            stated=scheme,
            kv_cache_algo=stored.cache_algo if is_modelopt else "",
            group_size=(resolved.scheme.group_size if resolved else 0) or scheme.group_size,
            excluded=stored.excluded,
            excludes_by_ending=stored is published,
            own=_own_schemes(stored) | {path: Scheme(algo) for path, algo in in_tensors.items()},
            targets=() if is_modelopt else stored.targets,
            experts=experts,
            rest=rest,
            format=form,
            groups=() if is_modelopt else tuple(stored.config_groups),
            unknown_method="" if known else stored.method[:40],
        )

    @classmethod
    def of_checkpoint(cls, stored: StoredQuantization) -> Quantization:
        """The `quantization` object of a converted checkpoint says it all."""
        scheme = Scheme(stored.quant_algo, 128 if stored.group_size is None else stored.group_size)
        return cls(scheme.algo, scheme, stored.kv_cache_quant_algo, scheme.group_size, stored.exclude_modules)

    def scheme_of(self, names: Iterable[str], is_experts: bool = False, in_block: bool = True) -> Scheme:
        """The scheme of the module that has any of these names. Outside the blocks, only a listed one is quantized."""
        names = [*names]
        if own := next((self.own[name] for name in map(plain_name, names) if name in self.own), None):
            return own
        if not in_block:
            return UNQUANTIZED
        if self.stated.algo == MIXED:
            return self.rest
        if is_experts:
            names += [f"{name}.0.down_proj" for name in names]
        if any(map(patterns_of(self.excluded, self.excludes_by_ending).match, names)):
            return UNQUANTIZED
        if self.targets:
            named = (scheme for texts, scheme in self.targets if any(map(patterns_of(texts).match, names)))
            return next(named, UNQUANTIZED)
        return self.experts if is_experts else self.rest

    def algo_in_blocks(self, blocks: int, *modules: str) -> str:
        """The algorithm of a block's module, by any of its names, in the first block in which it is quantized."""
        if (blocks, modules) not in self._in_blocks:
            paths = ([f"model.layers.{block}.{module}" for module in modules] for block in range(blocks or 1))
            algos = (self.scheme_of(names, modules[0].endswith(".experts")).algo for names in paths)
            self._in_blocks[blocks, modules] = next(filter(None, algos), "") if self.stated.algo else ""
        return self._in_blocks[blocks, modules]


def algo_named(text: str) -> str:
    return _ALIASES.get(text.upper(), text.upper())


def module_of(path: str) -> str:
    """The name under which a module's scheme is kept. All of a block's experts have one."""
    return _ONE_EXPERT.sub("", plain_name(path))


def _own_schemes(stored: StoredQuantization) -> dict[str, Scheme]:
    schemes = {}
    for path, layer in stored.quantized_layers.items():
        parent, _, name = path.rpartition(".")
        for part in (path, *(f"{parent}.{part}" for part in FUSED_MODULES.get(name, ()))):
            schemes[module_of(part)] = layer.scheme
    return schemes


def _stored(config: Any, origin: str, *path: str) -> StoredQuantization | None:
    for name in path:
        config = config.get(name) if isinstance(config, Mapping) else None
    if not (isinstance(config, Mapping) and config):
        return None
    return read_struct(config, StoredQuantization, origin, ".".join(path))
