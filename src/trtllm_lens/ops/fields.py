"""Typed fields. One that is missing, or of another form, raises when it is read: it never becomes a default."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from trtllm_lens.dtypes import BY_TYPE_ID
from trtllm_lens.releases import FIRST_RELEASE, Release

T = TypeVar("T")

# Bits of the `quant_mode` fields (tensorrt_llm/quantization/mode.py).
INT4_WEIGHTS, INT8_WEIGHTS, INT8_KV_CACHE, FP8_KV_CACHE, FP8_QDQ = 1, 2, 64, 128, 256
NVFP4 = 4096
CUBLAS_BYTES = 32 << 20  # cudaUtils.h


class FieldError(ValueError):
    """A field is missing or of another form. The message goes on from the operator's name."""


class Field(Generic[T]):
    """Declares a field under its attribute's name, or under the one that some releases call it: `also`.

    Early releases lack some switches. Such a field has an `assumed` value, so that their networks can still be drawn,
    and the checks say that they assumed it. An `implied` value is that of a known release which lacks the field.
    """

    def __init__(
        self, parse: Callable[[Any], T | None], also: str = "", assumed: T | None = None, implied: T | None = None
    ) -> None:
        self.parse, self.also, self.assumed = parse, also, assumed
        self.absent = implied if assumed is None else assumed

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fields: Fields, owner: type) -> T:
        raw = fields.values.get(self.name)
        if raw is None and (raw := fields.values.get(self.also)) is None:
            if self.absent is None:
                raise FieldError(f"lacks the field {self.name!r}")
            return self.absent
        if (value := self.parse(raw)) is None:
            raise FieldError(f"has a value of another form in the field {self.name!r}")
        return value


def _integer(raw: Any) -> int | None:
    return raw if isinstance(raw, int) else None


def _count(raw: Any) -> int | None:
    return raw if isinstance(raw, int) and 0 <= raw < 2**62 else None


def _number(raw: Any) -> float | None:
    return raw if isinstance(raw, int | float) else None


def _dtype(raw: Any) -> str | None:
    return BY_TYPE_ID.get(raw) if isinstance(raw, int) else None


def _integers(raw: Any) -> tuple[int, ...] | None:
    members = tuple(raw) if isinstance(raw, list | tuple) else (raw,)
    return members if all(isinstance(member, int) for member in members) else None


integer = partial(Field[int], _integer)
count = partial(Field[int], _count)
number = partial(Field[float], _number)
dtype = partial(Field[str], _dtype)
ranks = integers = partial(Field[tuple[int, ...]], _integers)


class Load(NamedTuple):
    """What one call is handed: `tokens` rows of `width` values of `item` bytes, from so many `sequences`.

    `length` is the most tokens that one sequence keeps in the KV cache.
    """

    tokens: int
    width: int
    item: int
    sequences: int
    length: int = 0


class Attending(NamedTuple):
    """Heads of `queries`, and a cache in which an entry takes `cache_bytes`. A count of 0 means no such thing.

    A query sees the last `window` tokens, or the `chosen` that were selected. With `compression` it sees, besides
    the window, one entry for so many tokens. `latent_width` is the size of a key and a value together in a latent
    cache. A cached value has `cache_bits`. An indexer only scores the entries, and `keeps` the best.
    """

    queries: int
    key_size: int
    value_size: int
    cache_bytes: float
    latent_width: int = 0
    window: int = 0
    chosen: int = 0
    compression: int = 0
    causal: bool = True
    cache_bits: int = 16
    arithmetic: str = "float16"
    keeps: int = 0


def indexer_heads(queries: int, size: int, keeps: int, compression: int = 0) -> Attending:
    """An indexer has one FP8 key for all its heads, and no values."""
    return Attending(queries, size, 0, size, compression=compression, cache_bits=8, arithmetic="fp8", keeps=keeps)


class Fields:
    """A view of one layer's fields. A subclass declares those that matter, and says what follows from them.

    `release` is the network's. It gives the meaning of an enum whose members were renumbered.
    """

    declared: ClassVar[dict[str, Field[Any]]] = {}
    names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        members = [member for base in reversed(cls.__mro__) for member in vars(base).items()]
        cls.declared = {name: value for name, value in members if isinstance(value, Field)}
        cls.names = (*cls.declared, *(field.also for field in cls.declared.values() if field.also))

    def __init__(
        self, values: Mapping[str, Any], release: Release = FIRST_RELEASE, arguments: tuple[str, ...] = ()
    ) -> None:
        self.arguments = arguments  # The names of the tensors that a PyTorch operator was given.
        self.values = values
        self.release = release

    def __repr__(self) -> str:
        """It is the same for two layers whose declared fields are."""
        return repr(list(map(self.values.get, self.names)))

    def given(self, name: str) -> Any:
        """A declared field, or None where it cannot be read. It is for words that are then left out, not for sums."""
        try:
            return getattr(self, name) if name in self.declared else None
        except FieldError:
            return None

    def lacking(self) -> list[str]:
        """The declared fields that cannot be read, or whose values are assumed."""
        return [
            name
            for name, field in self.declared.items()
            if self.given(name) is None or (field.assumed is not None and self.values.get(name) is None)
        ]

    def unknown(self, unread: str) -> list[str]:
        """The fields that are neither declared nor among the names in `unread`, where a last `*` is any number."""
        if unread == "*":
            return []
        others = self.values.keys() - self.names - set(words := unread.split())
        return sorted(name for name in map(str, others) if f"{name.rstrip('0123456789')}*" not in words)

    @property
    def input_type(self) -> str | None:
        """The type that it was made for."""
        return None

    @property
    def packed_bits(self) -> int | None:
        """The width of a weight, where several may share one element of their tensor."""
        return None

    @property
    def steps(self) -> str:
        """The steps that these fields make it fuse."""
        return ""

    @property
    def word(self) -> str:
        """What a picture calls it, where these fields choose that."""
        return ""

    @property
    def summary(self) -> str:
        """The few fields that say most about a PyTorch operator."""
        return ""

    @property
    def label(self) -> str:
        """What TensorRT-LLM puts in the layer's name, where that is not the operator's."""
        return ""

    @property
    def commutes(self) -> bool:
        """Whether its operands may change places."""
        return False

    @property
    def transposes_data(self) -> bool:
        """Whether a product sums over its data's rows, and not its columns."""
        return False

    @property
    def activation_bits(self) -> int | None:
        """The width of the data that its weights are multiplied by, where it quantizes that itself."""
        return None

    @property
    def precision(self) -> str:
        """As `Operator.precision`, where these fields choose it."""
        return ""

    @property
    def attending(self) -> Attending | None:
        """An attention's heads, where its fields give them."""
        return None

    @property
    def choice_of_experts(self) -> tuple[int, int] | None:
        """The experts of all ranks, and how many of them a token takes, where its fields give them."""
        return None

    def peers(self, rank: int) -> tuple[int, ...]:
        """The ranks of a collective that this rank issues. Those of a transfer are the sender, then the receiver."""
        return ()

    def scratch(self, load: Load) -> int:
        """The bytes of its workspace: the large terms of a plugin's `getWorkspaceSize`."""
        return 0

    @property
    def scratch_cause(self) -> tuple[str, tuple[str, ...]] | None:
        """For a workspace that may outgrow all else: its name, and the build settings that drive it."""
        return None

    def state(self, item: int) -> int:
        """The bytes that it keeps for each request, where its input has values of `item` bytes."""
        return 0


class TypedFields(Fields):
    type_id = dtype()

    @property
    def input_type(self) -> str | None:
        return self.type_id


def joined(*steps: object) -> str:
    """The steps that are there, in a row."""
    return " + ".join(str(step) for step in steps if step)
