"""One rank's finalized network as frozen data, with nothing folded or hidden."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

DYNAMIC = -1
DEFINITION = "transformers"  # The front end that gives a model's own definition, and not TensorRT-LLM's.
ENGINE = "engine"  # The front end that reads a built engine, which is past checking.

Shape = tuple[int, ...]


class DynamicSize(Struct, frozen=True, omit_defaults=True, gc=False):
    """A recorded dynamic size: `factor` times the step's size `name`. One that is padded is not `exact`."""

    name: str
    factor: float
    recorded: int
    exact: bool = True


class Tensor(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value in the network. Its id is its index in `Network.tensors`.

    In a recorded network, `extents` has an entry for each dynamic size of the shape.
    """

    name: str
    dtype: str
    shape: Shape
    extents: tuple[DynamicSize, ...] = ()


class Profile(Struct, frozen=True, gc=False):
    """An input's shapes in one optimization profile."""

    min: Shape
    opt: Shape
    max: Shape


class Input(Struct, frozen=True, omit_defaults=True, gc=False):
    """A network input. `parameter` is set where a weight is fed at run time."""

    tensor: int
    dim_names: tuple[str | None, ...]
    profiles: tuple[Profile, ...]
    parameter: str | None = None


class Plugin(Struct, frozen=True, gc=False):
    """A plugin's type and fields. A field of one element is a scalar, a longer one a list."""

    type: str
    fields: dict[str, Any]


class Layer(Struct, frozen=True, omit_defaults=True, gc=False):
    """A TensorRT layer or a recorded call. `inputs` and `outputs` are tensor ids; an input that is not set is None.

    A recorded call names each input in `arguments`. It overwrites the inputs at the positions in `writes`, whose new
    values are its last outputs. The outputs of a `view` share its input's memory.
    """

    name: str
    type: str
    module: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    attrs: dict[str, Any] = {}
    plugin: Plugin | None = None
    parameter: str | None = None
    value: tuple[Any, ...] | None = None
    removed: bool = False
    arguments: tuple[str, ...] = ()
    writes: tuple[int, ...] = ()
    view: bool = False

    @property
    def op(self) -> str:
        """The plugin's type for a plugin, else the layer's."""
        return self.plugin.type if self.plugin else self.type

    @property
    def settings(self) -> dict[str, Any]:
        """The plugin's fields for a plugin, else the layer's attributes."""
        return self.plugin.fields if self.plugin else self.attrs

    def with_settings(self, changed: dict[str, Any]) -> Layer:
        if self.plugin:
            return replace(self, plugin=Plugin(self.plugin.type, self.plugin.fields | changed))
        return replace(self, attrs=self.attrs | changed)


class Threshold(Struct, frozen=True, gc=False):
    """Above this many tokens, the step runs other operators. Each is given as its module and its type."""

    step: str
    above: int
    added: tuple[str, ...]
    removed: tuple[str, ...]


class RecordedStep(Struct, frozen=True, omit_defaults=True, gc=False):
    """The forward pass that was recorded: "context" or "generation", and its dynamic sizes by name."""

    name: str
    sizes: dict[str, int]
    thresholds: tuple[Threshold, ...] = ()


class Cache(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a block keeps between steps, `per` "token" or "request". `window` is the most tokens that it attends to."""

    block: int
    kind: str
    dtype: str
    shape: Shape
    per: str
    window: int | None = None


class Conventions(Struct, frozen=True, kw_only=True):
    """How the layers of one kind of network are to be read. Passes and pictures ask this, and never who made it."""

    layer_word: str
    view_word: str
    index_word: str
    is_eager: bool = False  # Every layer ran, in its order, and each is launched by the host.
    has_views: bool = False  # Tensors share memory, and some inputs are only the run time's bookkeeping.
    names_calls: bool = False  # An unnamed tensor is called after the call that made it, with a slash.
    blocks_overlap: bool = False  # A block may apply the next block's norm, so the first and last ones differ.
    is_fine_grained: bool = False  # A module is many small operators, which a picture sums up.
    packs_in_bytes: bool = False  # Only the operator that reads a packed weight tells its type.
    shows_kernels: bool = False  # Each layer is a kernel, and nothing is left for a compiler to merge.
    is_definition: bool = False  # It is the model's definition, which TensorRT-LLM would run with other kernels.


_COMPILED = Conventions(layer_word="layer", view_word="reshape", index_word="shape arithmetic layer")
_RECORDED = Conventions(
    layer_word="operator",
    view_word="view",
    index_word="index calculation",
    is_eager=True,
    has_views=True,
    names_calls=True,
    blocks_overlap=True,
    is_fine_grained=True,
    packs_in_bytes=True,
)
_BY_FRONTEND = {"pytorch": replace(_RECORDED, shows_kernels=True), DEFINITION: replace(_RECORDED, is_definition=True)}


class Network(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The layers are in TensorRT's order, which after a graph rewrite need not be the order of the data.

    `source` says what built it, for people. Programs read `frontend` (such as "embedded" or "pytorch") and `release`
    (TensorRT-LLM's version). Each is None where it is not known.

    A network that was recorded from PyTorch has a `step`, and all its layers run, in their order. `generation` is the
    generation step, where that runs other operators. `parts` says what a module is, where its small operators make
    one thing, such as a norm.
    """

    name: str
    source: str
    frontend: str | None = None
    release: str | None = None
    rank: int
    world_size: int
    model_config: dict[str, Any] | None = None
    build_config: dict[str, Any] | None = None
    kv_fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None  # Where it was given, and no config holds it.
    modules: dict[str, str]
    tensors: tuple[Tensor, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[int, ...]
    layers: tuple[Layer, ...]
    step: RecordedStep | None = None
    caches: tuple[Cache, ...] = ()
    generation: Network | None = None
    parts: dict[str, str] = {}

    @property
    def conventions(self) -> Conventions:
        return _BY_FRONTEND.get(self.frontend or "", _RECORDED) if self.step else _COMPILED

    @property
    def step_name(self) -> str:
        """The step that was recorded. It is empty for a network that serves every step."""
        return self.step.name if self.step else ""

    def __repr__(self) -> str:
        return f"<Network {self.name!r}, rank {self.rank} of {self.world_size}, {len(self.layers)} layers>"
