"""Which GPUs a release has each kernel for, and what those kernels take.

The sources are those of 0.17.0.dev and 1.3.0rc3, the release notes, and reports 2855, 3347, 4275 and 5018 of
NVIDIA/TensorRT-LLM. 1.1.0rc6 lacks speculative decoding on SM 100 and 1.3.0rc3 has it, so 1.2 is assumed.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace


class KernelFamily(Enum):
    """Kernels that a GPU may lack although an older one has them."""

    FMHA = auto()
    FP8_FMHA = auto()
    LATENT_ATTENTION = auto()
    DRAFT_ATTENTION = auto()
    INTEGER = auto()  # All that the builder counts as INT4 or INT8 quantization, or as scaling by channel or token.
    W4A8 = auto()
    SWIGLU = auto()
    LOW_LATENCY = auto()
    NVFP4 = auto()
    FP4_NORM = auto()
    MULTICAST = auto()


class DraftKernels(NamedTuple):
    """What one set of XQA kernels takes, where a step holds several draft tokens."""

    head_sizes: tuple[int, ...]
    beams: tuple[int, ...]
    tokens_per_block: tuple[int, ...]
    scales_queries: bool  # It takes a `q_scaling` other than 1.
    most_in_a_group: int | None  # Query heads for each KV head, times the beams.
    fp8_cache_sm: int


class KernelSupport(Struct, frozen=True, kw_only=True):
    """The SMs of a family are all that have it. One that is not listed runs on any GPU that is new enough."""

    newer_sms: tuple[int, ...]  # The SMs after Hopper's that the release knows.
    sms: Mapping[KernelFamily, tuple[int, ...]]
    unfused_sms: tuple[int, ...]  # FMHA accepts them, but has no kernel, and falls back to unfused attention.
    sm100_head_sizes: tuple[int, ...]  # SM 100 and 103 have FMHA kernels of their own, for fewer cases.
    sm100_tokens_per_block: tuple[int, ...]  # For paged context FMHA. Empty where it is not known.
    context_head_sizes: tuple[int, ...]  # Further head sizes, for a network that has no KV cache.
    fp8_fmha_algos: tuple[str, ...]
    drafts: tuple[DraftKernels, ...]  # The GPU and the KV cache's type choose among them.

    def changed(self, gained: Mapping[KernelFamily, tuple[int, ...]] | None = None, **others: Any) -> KernelSupport:
        sms = {family: (*self.sms.get(family, ()), *more) for family, more in (gained or {}).items()}
        return replace(self, sms={**self.sms, **sms}, **others)

    def only(self, family: KernelFamily, *sms: int) -> KernelSupport:
        return replace(self, sms={**self.sms, family: sms})

    def with_sm(self, sm: int, like: int) -> KernelSupport:
        """With a new GPU, which has the kernels of an earlier one."""
        gained = {family: (sm,) for family, sms in self.sms.items() if like in sms}
        return self.changed(gained, newer_sms=(*self.newer_sms, sm))


_K = KernelFamily
# decoderXQAImplPrecompiled.cpp with xqa_kernel_cubin.h, and decoderXQAImplJIT/kernelUtils.cpp.
_PRECOMPILED = DraftKernels((64, 128), (1,), (64, 128), False, None, 89)
_JIT = DraftKernels(tuple(range(16, 257, 16)), (1, 4), (16, 32, 64, 128), True, 32, 80)

KERNELS_0_17_DEV = KernelSupport(
    newer_sms=(),
    sms={
        _K.FMHA: (80, 86, 89, 90),
        _K.FP8_FMHA: (89, 90),
        _K.LATENT_ATTENTION: (80, 89, 90),
        _K.DRAFT_ATTENTION: (80, 86, 89, 90),
        _K.INTEGER: tuple(range(91)),
        _K.W4A8: (89, 90),
        _K.SWIGLU: (90,),
        _K.MULTICAST: (90,),
    },
    unfused_sms=(),
    sm100_head_sizes=(64, 80, 128, 256),
    sm100_tokens_per_block=(),
    context_head_sizes=(),
    fp8_fmha_algos=("FP8",),
    drafts=(_PRECOMPILED,),
)
KERNELS_0_17 = KERNELS_0_17_DEV.changed(
    {
        **dict.fromkeys((_K.FP8_FMHA, _K.NVFP4, _K.MULTICAST), (100,)),
        **dict.fromkeys((_K.FMHA, _K.LATENT_ATTENTION), (100, 120)),
        **dict.fromkeys((_K.DRAFT_ATTENTION, _K.INTEGER), (120,)),
        _K.FP4_NORM: (90, 100),
    },
    newer_sms=(100, 120),
    unfused_sms=(120,),
    fp8_fmha_algos=("FP8", "W4A8_AWQ", "NVFP4"),
    drafts=(_PRECOMPILED._replace(tokens_per_block=(32, 64, 128)), _JIT),
)
KERNELS_0_20 = KERNELS_0_17.changed({_K.FP8_FMHA: (120,), _K.NVFP4: (120,)}, unfused_sms=())
KERNELS_1_0 = KERNELS_0_20.with_sm(121, like=120)
KERNELS_1_1 = KERNELS_1_0.with_sm(103, like=100)
KERNELS_1_2 = KERNELS_1_1.changed({_K.DRAFT_ATTENTION: (100, 103)})
KERNELS_1_3_RC = KERNELS_1_2.only(_K.LATENT_ATTENTION, 90, 100, 103, 120, 121).changed(
    {_K.LOW_LATENCY: (90,), _K.DRAFT_ATTENTION: (87,)},
    sm100_head_sizes=(64, 72, 80, 128, 256),
    sm100_tokens_per_block=(32,),
    context_head_sizes=(72,),
    drafts=(_JIT,),
)
