"""The form of a group of build settings, and the group that chooses TensorRT-LLM's plugins and features."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from trtllm_lens.errors import InputError
from trtllm_lens.releases import DEFAULT_RELEASE, Release
from trtllm_lens.releases.history import removal_notice
from trtllm_lens.spec.validation import Count, convert, convert_word

_Self = TypeVar("_Self", bound="SettingGroup")
_SWITCHES = {"enable": True, "disable": False}
_DTYPES = ("float16", "float32", "bfloat16", "int32")
_DEFAULTS = DEFAULT_RELEASE.plugin_defaults


def choice(default: Any, *choices: Any) -> Any:
    """A field that takes one of a few values, in any letter case."""
    return dataclasses.field(default=default, metadata={"choices": choices})


@functools.cache
def _field_types(group: type) -> dict[str, Any]:
    return typing.get_type_hints(group, include_extras=True)


@dataclass(slots=True)
class SettingGroup:
    """TensorRT-LLM's `from_dict`, `to_dict` and `update` methods, for each of its groups of build settings."""

    @classmethod
    def choices(cls, name: str) -> tuple[Any, ...]:
        """The values that a field takes, or nothing where they are not a list."""
        return tuple(cls.__dataclass_fields__[name].metadata.get("choices", ()))

    @classmethod
    def from_dict(cls: type[_Self], config: Mapping[str, Any]) -> _Self:
        settings = cls()
        settings.update_from_dict(config)
        return settings

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def update(self, **values: Any) -> None:
        self.update_from_dict(values)

    def update_from_dict(self, config: Mapping[str, Any], *, prefix: str = "") -> None:
        """Set the named fields, checking each. Errors put `prefix` before the field's name."""
        for name, value in config.items():
            if name not in self.__dataclass_fields__:
                close = difflib.get_close_matches(str(name), self.__dataclass_fields__, n=1)
                fix = f"Did you mean {close[0]}?" if close else "Remove it."
                raise InputError(removal_notice(str(name), prefix) or f"{prefix}{name} is not a build setting. {fix}")
            if isinstance(group := getattr(self, name), SettingGroup):
                inner = convert(value.to_dict() if hasattr(value, "to_dict") else value, dict | None, "", prefix + name)
                group.update_from_dict(inner or {}, prefix=f"{prefix}{name}.")
            else:
                setattr(self, name, self._converted(name, value, prefix))

    def _converted(self, name: str, value: Any, prefix: str) -> Any:
        """A value may be spelled as on the command line. TensorRT-LLM's own enums go by their member's name."""
        word = str(value).lower()
        if choices := self.choices(name):
            is_off = word == "disable" and None in choices
            named = value if isinstance(value, str | int) else getattr(value, "name", value)
            return None if is_off else convert_word(named, choices, "", prefix + name)
        owner: type = type(self)
        kind = _field_types(owner)[name]
        if bool in (kind, *typing.get_args(kind)):
            value = _SWITCHES.get(word, value)
        return convert(value, kind, "", prefix + name)


def _plugin(default: str | None = None, *more: str) -> Any:
    return choice(default, "auto", *_DTYPES, *more, None)


def _fp8_plugin() -> Any:
    return choice(None, "fp8", None)


class _Stated(SettingGroup):
    """Remembers which settings were stated, since one that is left alone takes the default of the build's release."""

    __slots__ = ("stated",)
    stated: frozenset[str]

    def __new__(cls, *values: Any, **named: Any) -> Any:
        settings = object.__new__(cls)
        settings.stated = frozenset([*list(cls.__dataclass_fields__)[: len(values)], *named])
        return settings

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "stated" and hasattr(self, name):  # Each is first set when the object is made or copied.
            self.stated |= {name}
        object.__setattr__(self, name, value)


@dataclass(slots=True)
class PluginConfig(_Stated):
    """TensorRT-LLM's plugin settings. A plugin is a type name, "auto" for the model's type, or None for off."""

    dtype: str = choice("float16", *_DTYPES)
    bert_attention_plugin: str | None = _plugin("auto")
    gpt_attention_plugin: str | None = _plugin("auto")
    gemm_plugin: str | None = _plugin(None, "fp8", "nvfp4")
    gemm_swiglu_plugin: str | None = _fp8_plugin()
    fp8_rowwise_gemm_plugin: str | None = _plugin()
    qserve_gemm_plugin: str | None = _plugin()
    identity_plugin: str | None = _plugin()
    nccl_plugin: str | None = _plugin("auto")
    lora_plugin: str | None = _plugin()
    weight_only_groupwise_quant_matmul_plugin: str | None = _plugin()
    weight_only_quant_matmul_plugin: str | None = _plugin()
    smooth_quant_plugins: bool = True
    smooth_quant_gemm_plugin: str | None = _plugin()
    layernorm_quantization_plugin: str | None = _plugin()
    rmsnorm_quantization_plugin: str | None = _plugin()
    quantize_per_token_plugin: bool = False
    quantize_tensor_plugin: bool = False
    moe_plugin: str | None = _plugin("auto")
    mamba_conv1d_plugin: str | None = _plugin("auto")
    low_latency_gemm_plugin: str | None = _fp8_plugin()
    low_latency_gemm_swiglu_plugin: str | None = _fp8_plugin()
    context_fmha: bool = True
    bert_context_fmha_fp32_acc: bool = False
    paged_kv_cache: bool | None = None
    remove_input_padding: bool = True
    reduce_fusion: bool = False
    user_buffer: bool = False
    tokens_per_block: Count = _DEFAULTS["tokens_per_block"]
    use_paged_context_fmha: bool = _DEFAULTS["use_paged_context_fmha"]
    use_fp8_context_fmha: bool = _DEFAULTS["use_fp8_context_fmha"]
    multiple_profiles: bool = False
    paged_state: bool = True
    streamingllm: bool = False
    manage_weights: bool = False
    use_fused_mlp: bool = True
    pp_reduce_scatter: bool = False
    dora_plugin: bool = False
    gemm_allreduce_plugin: str | None = choice(None, "float16", "bfloat16", None)
    norm_quant_fusion: bool = False
    fuse_fp4_quant: bool = False
    explicitly_disable_gemm_plugin: bool = False  # Without it, an NVFP4 model takes its GEMM plugin unasked.

    def take_defaults(self, release: Release) -> None:
        """Give the settings that were left alone this release's defaults."""
        for name in release.plugin_defaults.keys() - self.stated:
            object.__setattr__(self, name, release.plugin_defaults[name])

    def dtype_of(self, plugin: str) -> str | None:
        """The type that a plugin runs in, or None where it is off."""
        value: str | None = getattr(self, plugin)
        return self.dtype if value == "auto" else value
