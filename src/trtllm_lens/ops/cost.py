"""The terms in which an operator's cost is given: what a step is asked to do, and what one call then takes."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.description import OperandRole
from trtllm_lens.ops.fields import Fields
from trtllm_lens.ops.sizes import Dim, Dims, Formula, Size, size_for


class NoCost(ValueError):
    """There is no basis for a call's cost, which must then be named and not counted as zero."""


class Workload(Struct, frozen=True):
    """One step of one rank: it reads `prompts` of `input_len` tokens, and adds a token to `generating` requests.

    Each of those has `cached` tokens behind it, and brings `drafts` draft tokens. Where prompts are read in chunks,
    `input_len` is a chunk, and `read` the tokens of each prompt that earlier steps have read.
    """

    prompts: int = 0
    input_len: int = 0
    generating: int = 0
    cached: int = 0
    drafts: int = 0
    read: int = 0

    @classmethod
    def context(cls, batch: int, input_len: int) -> Workload:
        return cls(prompts=batch, input_len=input_len)

    @classmethod
    def generation(cls, batch: int, length: int) -> Workload:
        return cls(generating=batch, cached=length)

    @property
    def tokens(self) -> int:
        return self.prompts * self.input_len + self.generating * (1 + self.drafts)

    @property
    def requests(self) -> int:
        return self.prompts + self.generating

    @property
    def name(self) -> str:
        return "generation" if not self.prompts else "mixed" if self.generating else "context"

    def length_of(self, dimension: str) -> int | None:
        """The length of an input's dimension, by what its name says."""
        lengths = {
            "batch": self.requests,
            "token|task": self.tokens,
            "past": self.cached,
            "total": self.cached + self.tokens // self.requests,
            "seq|input_len|inlen": self.tokens // self.requests,
        }
        return next((length for names, length in lengths.items() if re.search(names, dimension.lower())), None)


class Work(NamedTuple):
    """What one kernel is asked to do. Its `family`, `format` and `variant` say which measured kernels are like it.

    The variant is the experts' back end, or a kind of attention or exchange. `arithmetic` is the type in which the
    FLOPs are done. Data is counted in bytes.
    """

    family: str
    format: str = ""
    variant: str = ""
    arithmetic: str = "float16"
    flops: float = 0
    idle_flops: float = 0  # Those spent on the empty part of a tile.
    scores: float = 0  # The values that pass a softmax.
    streamed: float = 0  # Weights, caches and states, which are read while it computes.
    inputs: float = 0  # The activations that it reads.
    outputs: float = 0
    scratch: float = 0  # The activations that it only rearranges or converts.
    wire: float = 0
    hops: float = 0  # The doublings of the ranks that take part.
    starts: float = 1  # It is 0 for a kernel that is part of another, or runs beside it.
    quantizes: float = 0  # It is 1 where its data must first be quantized.
    depth: float = 0  # The longest sum that one group of threads works through, in units of 1,024 terms.
    pieces: float = 0  # The parts that are each set up on their own, such as experts or sequences.


class Cost(NamedTuple):
    """The kernels of one call. `ranks` exchange the `wire_bytes` that this one sends."""

    kernels: tuple[Work, ...]
    ranks: tuple[int, ...] = ()

    @property
    def flops(self) -> float:
        return sum(work.flops for work in self.kernels)

    @property
    def memory_bytes(self) -> float:
        return sum(work.streamed + work.inputs + work.outputs for work in self.kernels)

    @property
    def wire_bytes(self) -> float:
        return sum(work.wire for work in self.kernels)


class Argument(Struct, frozen=True):
    """A tensor that a call reads or writes, as memory holds it. `packed` is the type of the values in an element."""

    role: OperandRole
    name: str
    dtype: str
    dims: Dims
    is_weight: bool = False
    packed: str | None = None

    @property
    def value_type(self) -> str:
        return self.packed or self.dtype

    @property
    def packing(self) -> int:
        return max(DTYPE_BITS[self.dtype] // DTYPE_BITS[self.packed], 1) if self.packed else 1

    def shape(self, workload: Workload) -> tuple[int, ...]:
        return _shape(self.dims, workload)

    def bytes(self, workload: Workload) -> float:
        if not DTYPE_BITS.get(self.dtype):
            raise NoCost("a tensor's type is not known")
        return math.prod(self.shape(workload)) * DTYPE_BITS[self.dtype] / 8


class Surroundings(Struct, frozen=True):
    """What a call's cost depends on that its own arguments may not say. 0 is not known, or none.

    `sources` is the number of ranks whose tokens its experts serve. Its block keeps `state_bytes` for each request.
    A product is `share` of a wider one, where it is merged with others that read the same data.
    """

    rank: int = 0
    group: tuple[int, ...] = ()
    sources: int = 1
    experts: int = 0
    top_k: int = 0
    quant_algo: str = ""
    state_bytes: int = 0
    width: int = 0  # The model's hidden size.
    expert_backend: str = ""
    balances_experts: bool = False
    share: float = 1


class Invocation(NamedTuple):
    """A call of the operator that `op` names."""

    op: str
    fields: Fields
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    around: Surroundings = Surroundings()

    def taking(self, role: OperandRole) -> list[Argument]:
        return [argument for argument in self.inputs if argument.role is role]


@lru_cache(maxsize=8192)
def _shape(dims: Dims, workload: Workload) -> tuple[int, ...]:
    names = {name for size in dims for name in _names(size)}
    lengths = {name: length for name in names if (length := workload.length_of(name)) is not None}
    sizes = [size_for(size, lengths) for size in dims]
    if None in sizes:
        raise NoCost("a tensor's size does not follow from the workload")
    return tuple(size or 0 for size in sizes)


def _names(size: Size | Formula | str) -> list[str]:
    if isinstance(size, str):
        return [size]
    parts = size.terms if isinstance(size, Dim) else (size.left, size.right) if isinstance(size, Formula) else ()
    return [name for part in parts for name in _names(part)]
