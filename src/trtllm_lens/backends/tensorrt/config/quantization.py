"""How a checkpoint's weights, activations and KV cache are quantized."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.never_built import never_built
from trtllm_lens.releases import FOLLOWED, Release, require


def read_algorithm(section: ConfigFields, name: str, *others: str) -> str:
    """The field `quant_algo` or `kv_cache_quant_algo`: one of the release's algorithms, or of `others`."""

    def known(release: Release) -> tuple[str, ...]:
        return release.quant_algos if name == "quant_algo" else release.kv_cache_quant_algos

    algo = str(section.data[name]).strip().upper()
    if name == "quant_algo" and algo in FOLLOWED[-1].unquantized_algos:
        silently = "A release that takes the name leaves the network unquantized, and does not say so."
        raise never_built(section.origin or f"{section.prefix}{name}", f"the algorithm {algo}", silently)
    what = f"{section.origin}: {section.prefix}{name} {algo}".removeprefix(": ")
    require(section.release, what, lambda release: algo in known(release))
    return section.choice(name, (*known(section.release), *others))


@dataclass
class QuantConfig:
    """The `quantization` object of a checkpoint config."""

    quant_algo: str | None = None
    kv_cache_quant_algo: str | None = None
    group_size: int | None = 128
    smoothquant_val: float | None = 0.5
    clamp_val: list[float] | None = None
    use_meta_recipe: bool = False
    has_zero_point: bool = False
    pre_quant_scale: bool = False
    exclude_modules: list[str] | None = None

    @classmethod
    def from_fields(cls, section: ConfigFields) -> QuantConfig:
        config = cls(
            use_meta_recipe=section.switch("use_meta_recipe"),
            has_zero_point=section.switch("has_zero_point"),
            pre_quant_scale=section.switch("pre_quant_scale"),
        )
        if section.has("quant_algo"):
            config.quant_algo = read_algorithm(section, "quant_algo")
        if section.has("kv_cache_quant_algo"):
            config.kv_cache_quant_algo = read_algorithm(section, "kv_cache_quant_algo")
        if section.has("group_size") or config.is_groupwise:
            config.group_size = section.integer("group_size", 128, least=1 if config.is_groupwise else -1)
        elif "group_size" in section.data:
            config.group_size = None
        if section.has("smoothquant_val"):
            config.smoothquant_val = section.number("smoothquant_val", allow_zero=True)
        elif "smoothquant_val" in section.data:
            config.smoothquant_val = None
        if section.has("clamp_val"):
            config.clamp_val = section.numbers("clamp_val")
            if len(config.clamp_val) != 2:
                raise section.error("clamp_val", "two numbers, the lower bound and the upper")
        if section.has("exclude_modules"):
            config.exclude_modules = section.texts("exclude_modules")
        return config

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def is_fp8_rowwise(self) -> bool:
        return self.quant_algo == "FP8_PER_CHANNEL_PER_TOKEN"

    @property
    def is_nvfp4(self) -> bool:
        return self.quant_algo == "NVFP4"

    @property
    def is_groupwise(self) -> bool:
        """AWQ or GPTQ: weights have one scale for each `group_size` inputs."""
        return (self.quant_algo or "").endswith(("_AWQ", "_GPTQ"))

    @property
    def is_weight_only(self) -> bool:
        return self.quant_algo in ("W8A16", "W4A16") or self.is_groupwise
