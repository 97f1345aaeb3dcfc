"""Which algorithm a checkpoint stores each of its modules in. This is the one reader of `quant_method`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from typing import Any, NamedTuple

from msgspec import Struct

from trtllm_lens.errors import InputError
from trtllm_lens.spec.model import text_config
from trtllm_lens.spec.validation import Count, read_struct

MODELOPT_KEY = "hf_quant_config"
MIXED = "MIXED_PRECISION"
BLOCK_FP8 = "FP8_BLOCK_SCALES"
ROWWISE = "FP8_PER_CHANNEL_PER_TOKEN"
FP8 = "FP8"
NVFP4 = "NVFP4"
MXFP4 = "MXFP4"  # The GPU and the expert back end decide on the activations' type.

_ALIASES = {"FP8_PB_WO": BLOCK_FP8, "FP8_BLOCK": BLOCK_FP8, "NO_QUANT": "", "NONE": "", "NVFP4_AWQ": NVFP4}
_STEM = re.compile(r"^((model|language_model|backbone|transformer)\.)*")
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
    bits: Count = 4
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
        return "modelopt" if self.load_in_4bit is None and self.load_in_8bit is None else "bitsandbytes"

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
            return Scheme(f"W{self.bits}A16_{method.upper()}", group) if group > 0 else Scheme(f"W{self.bits}A16")
        if method == "compressed-tensors":
            return self.targets[-1][1] if self.targets else UNQUANTIZED
        return None

    @property
    def targets(self) -> tuple[tuple[tuple[str, ...], Scheme], ...]:
        """The patterns of each group of compressed-tensors, with its scheme. The group of all modules comes last."""
        groups = self.config_groups.values() if self.method == "compressed-tensors" else ()
        found = [(tuple("*" if name == "Linear" else name for name in x.targets) or ("*",), x.scheme) for x in groups]
        return tuple(sorted(found, key=lambda entry: _patterns(entry[0]).match("any")))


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
    unknown_method: str = ""  # The `quant_method`, where its types and scales are not known.
    _in_blocks: dict[object, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def read(cls, config: Mapping[str, Any], origin: str = "config") -> Quantization:
        """`config` is a Hugging Face model's. An hf_quant_config.json in it wins over its `quantization_config`."""
        published = _stored(text_config(config), origin, "quantization_config")
        modelopt = _stored(config, origin, MODELOPT_KEY, "quantization")
        resolved = _stored(config, origin, "quantization")  # What a front end made of it.
        stored = modelopt or published or StoredQuantization()
        is_modelopt = stored is not published or bool(stored.quant_algo)
        known = stored.scheme if is_modelopt else stored.method_scheme
        scheme = known or Scheme(stored.method.upper()[:40])
        rest = UNQUANTIZED if MXFP4 in scheme.algo or scheme.algo == MIXED else scheme
        if scheme.algo == MIXED and published and published.method == "fp8":
            rest = published.method_scheme or rest  # What was not requantized stays as it was published.
        experts = rest if scheme.algo == MIXED else scheme
        if not is_modelopt and scheme.algo == BLOCK_FP8 and config.get("expert_dtype") == "fp4":
            experts = Scheme(MXFP4)
        return cls(
            algo=resolved.quant_algo if resolved else scheme.algo,
            stated=scheme,
            kv_cache_algo="" if stored is published else stored.kv_cache_quant_algo,
            group_size=(resolved.scheme.group_size if resolved else 0) or scheme.group_size,
            excluded=stored.excluded,
            excludes_by_ending=stored is published,
            own={_ONE_EXPERT.sub("", _plain(path)): x.scheme for path, x in stored.quantized_layers.items()},
            targets=() if is_modelopt else stored.targets,
            experts=experts,
            rest=rest,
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
        if own := next((self.own[name] for name in map(_plain, names) if name in self.own), None):
            return own
        if not in_block:
            return UNQUANTIZED
        if self.stated.algo == MIXED:
            return self.rest
        if is_experts:
            names += [f"{name}.0.down_proj" for name in names]
        if any(map(_patterns(self.excluded, self.excludes_by_ending).match, names)):
            return UNQUANTIZED
        if self.targets:
            named = (scheme for texts, scheme in self.targets if any(map(_patterns(texts).match, names)))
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


def _stored(config: Any, origin: str, *path: str) -> StoredQuantization | None:
    for name in path:
        config = config.get(name) if isinstance(config, Mapping) else None
    if not (isinstance(config, Mapping) and config):
        return None
    return read_struct(config, StoredQuantization, origin, ".".join(path))


def _plain(name: str) -> str:
    """Checkpoints differ in what they put before the blocks."""
    return name if name.startswith("*") else _STEM.sub("model.", name, count=1)


class _Patterns:
    """Names, wildcards and, after `re:`, regular expressions. Each also stands for all that is under its module."""

    def __init__(self, patterns: Iterable[str], by_ending: bool) -> None:
        patterns = list(patterns)
        globs = [_plain(text) for text in patterns if not text.startswith("re:")]
        self._names = set(globs)
        self._endings = tuple(f".{text}" for text in patterns if by_ending)
        wild = (translate(text + tail) for text in globs if set(text) & set("*?[") for tail in ("", ".*"))
        self._wildcards = re.compile("|".join(wild) or "$.")
        try:
            self._expressions = [re.compile(text[3:]) for text in patterns if text.startswith("re:")]
        except re.error as error:
            raise InputError(f"The model's quantization_config has a bad regular expression: {error}.") from None

    def match(self, name: str) -> bool:
        plain = above = _plain(name)
        while above and above not in self._names:
            above = above.rpartition(".")[0]
        is_listed = bool(above or name.endswith(self._endings) or self._wildcards.match(plain))
        return is_listed or any(expression.match(name) for expression in self._expressions)


@functools.lru_cache(maxsize=64)
def _patterns(texts: tuple[str, ...], by_ending: bool = False) -> _Patterns:
    return _Patterns(texts, by_ending)
