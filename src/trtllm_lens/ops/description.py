"""The terms in which an operator is described."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from trtllm_lens.ops.fields import Fields
from trtllm_lens.ops.sizes import Dims, Length
from trtllm_lens.releases import Version
from trtllm_lens.releases.kernels import KernelFamily


class Dialect(Enum):
    """Whose operator it is. PyTorch's stand in `Layer.type`, as `aten.mm`, with their arguments in `Layer.attrs`."""

    TENSORRT = auto()
    PLUGIN = auto()
    PYTORCH = auto()
    UNKNOWN = auto()


class OpKind(str, Enum):
    """The main work of an operator. The value is its name in a sentence."""

    GEMM = "GEMM"
    EINSUM = "einsum"
    CONVOLUTION = "convolution"
    LORA = "LoRA"
    EXPERTS = "experts"
    ROUTING = "routing"
    ATTENTION = "attention"
    ROPE = "RoPE"
    SOFTMAX = "softmax"
    NORM = "norm"
    RECURRENCE = "recurrence"
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"
    SEND = "send"
    RECEIVE = "receive"
    ELEMENTWISE = "elementwise"
    ACTIVATION = "activation"
    CAST = "cast"
    QUANTIZE = "quantize"
    DEQUANTIZE = "dequantize"
    REDUCTION = "reduction"
    GATHER = "gather"
    SLICE = "slice"
    CONCATENATION = "concatenation"
    RESHAPE = "reshape"
    COPY = "copy"
    ALLOCATION = "allocation"
    CONSTANT = "constant"
    SHAPE = "shape"
    OTHER = "other"
    UNKNOWN = "unknown"


class OperandRole(Enum):
    """What an input is to its operator. `SIZES` are shape tensors, and a `RESULT` is memory that it only writes."""

    DATA = auto()
    WEIGHT = auto()
    BIAS = auto()
    SCALE = auto()
    INDICES = auto()
    SIZES = auto()
    RESULT = auto()
    OTHER = auto()


class Spec(NamedTuple):
    """The type and shape of an input or an output."""

    dtype: str
    shape: tuple[Length, ...]

    def with_width(self, width: Length, dtype: str | None = None) -> Spec:
        """The same leading dimensions, with another last one."""
        return Spec(dtype or self.dtype, (*self.shape[:-1], width))

    def with_type(self, dtype: str) -> Spec:
        return Spec(dtype, self.shape)


class Applied(Protocol):
    """An operator at one place in a network: a `graph.network.Layer`."""

    @property
    def type(self) -> str: ...
    @property
    def inputs(self) -> tuple[int | None, ...]: ...
    @property
    def attrs(self) -> Mapping[str, Any]: ...
    @property
    def plugin(self) -> Any: ...
    @property
    def arguments(self) -> tuple[str, ...]: ...


class LeastGpu(NamedTuple):
    """A `feature` that takes a GPU of at least `sm`. It is `sure` where the source refuses any other.

    A release may have its `family` of kernels for only some of those GPUs. Disabling the `switch` does without it.
    """

    feature: str
    sm: int
    way_out: str
    sure: bool = True
    family: KernelFamily | None = None
    switch: str = ""


class Alignment(NamedTuple):
    """The multiples that some `kernels` need of their input's width and of their output's."""

    kernels: str
    input: int
    output: int


PlainShape = tuple[int, ...]
Inputs = Sequence[Spec]
Values = dict[int | None, Dims]
# From the operator's own fields and its inputs.
OutputsRule = Callable[[Any, Inputs], list[Spec]]
# From the layer, its inputs' dimensions, an output's shape as TensorRT infers it, and the shape tensors' values.
DimsRule = Callable[[Applied, list[Dims], PlainShape, Values], Dims]


class Operator(Struct, frozen=True, eq=False):
    """All that holds for an operator whatever its fields are. What depends on them is a member of its `Fields`."""

    name: str
    dialect: Dialect
    kind: OpKind
    fields: type[Fields] = Fields
    outputs: OutputsRule | None = None  # It serves the stand-ins and the naming of dimensions alike.
    dims: DimsRule | None = None  # In place of `outputs`, where TensorRT infers the types and the static sizes.
    unread: str = ""  # The names of the other fields that it is known to have, on which no result depends, or `*`.
    since: Version | None = None  # The first TensorRT-LLM release known to have it, where some lack it.
    operands: tuple[OperandRole, ...] = (OperandRole.DATA,)  # The last role holds for all later inputs.
    roles: Mapping[str, OperandRole] = {}  # For named arguments, where a name misleads.
    place: tuple[str, ...] = ()  # The fields that, as integers, may be the bounds of a rank's shard.
    as_operands: tuple[str, ...] = ()  # The attributes that its second and later inputs may give instead.
    in_place: tuple[int, ...] = ()  # For each leading output, the input whose memory it overwrites.
    keeps_rows: bool = True  # An output has the leading dimensions of the data.
    stateful: bool = False  # Its later outputs are states, one for each sequence and not for each token.
    indexes: bool = False  # It scores the cached tokens, for sparse attention to choose from.
    collective: bool = False  # It exchanges data with other ranks.
    fusible: bool = False  # TensorRT merges a run of such layers into one kernel.
    on_sizes: bool = False  # TensorRT-LLM also uses it for shape arithmetic.
    word: str = ""  # What a picture calls it, where that is not its name.
    steps: str = ""  # The steps that it always fuses.
    quantization: str = ""  # The kind of quantization that brings it.
    # The format of its quantized weights or results, where it has just one: fp8, fp8_rowwise, fp8_block, mxfp8, nvfp4,
    # nvfp4_fp8, mxfp4 or integer.
    precision: str = ""
    may_quantize: bool = False  # It quantizes its result if it is given a buffer of a quantized type.
    dequantizes: bool = False  # It applies the scales of quantized operands itself.
    flag: str = ""  # The build flag that gives its type.
    reads_own_type: bool = False  # It takes data only of the type that its fields give.
    alignment: Alignment | None = None
    least_gpu: LeastGpu | None = None

    def __repr__(self) -> str:
        return f"<Operator {self.name}>"

    def role(self, position: int) -> OperandRole:
        """What the input at this position is."""
        return self.operands[min(position, len(self.operands) - 1)]

    @property
    def data(self) -> int:
        """The position of the input that it chiefly works on."""
        return self.operands.index(OperandRole.DATA) if OperandRole.DATA in self.operands else 0


def plugin(name: str, kind: OpKind, fields: type[Fields], outputs: OutputsRule | None, **traits: Any) -> Operator:
    """One of TensorRT-LLM's plugins. With no rule for its outputs, it is drawn only where the real plugin ran."""
    traits.setdefault("operands", (OperandRole.DATA, OperandRole.OTHER))
    return Operator(name, Dialect.PLUGIN, kind, fields, outputs, **traits)


def like_first_input(fields: Fields, inputs: Inputs) -> list[Spec]:
    return [inputs[0]]
