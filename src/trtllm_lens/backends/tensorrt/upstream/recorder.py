"""Follow TensorRT-LLM's `build` of one rank, and walk the network where the engine build would start."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from trtllm_lens.backends.tensorrt.upstream import adapters
from trtllm_lens.errors import BuildError
from trtllm_lens.graph.network import Network, Plugin, Profile, Shape
from trtllm_lens.headless.installation import Installation
from trtllm_lens.headless.patches import Patches
from trtllm_lens.spec.plain import plain_data
from trtllm_lens.trt.literals import MAX_SAVED_ELEMENTS
from trtllm_lens.trt.runtime import errors_collected, logger, module_of, rejection, shape_of
from trtllm_lens.trt.stand_ins import StandInTable
from trtllm_lens.trt.walk import walk


class _Finalized(BaseException):
    """Ends a dry run where the engine build would start. No `except Exception` may stop it."""

    def __init__(self, network: Network) -> None:
        self.network = network


class Recorder:
    """Builds one model once. TensorRT-LLM is as it was afterwards.

    `tied` says whether an `lm_head` with no weight yet shares the embedding's. `module` is the one that is running,
    and after a failure the one that failed.
    """

    _current: ClassVar[Recorder | None] = None

    def __init__(self, model: Any, installation: Installation, tied: bool) -> None:
        self.model = model
        self.table = StandInTable(name=type(model).__name__, source=installation.source, frontend="upstream")
        self.table.release = installation.release.version
        self.module = ""
        self.trt_network: Any = None
        self.plugins: Any = None  # A headless run keeps its stand-ins here.
        self.kept_untied = False
        self._tied = tied
        self._paths: dict[int, str] = {}
        self._assigned = 0
        self._names: list[str] = []  # Of the layers, as far as rewrites have needed them.
        self._build_config: Any = None

    @classmethod
    def current(cls) -> Recorder:
        assert cls._current is not None, "A network is being defined outside of a build."
        return cls._current

    def dry_run(self, build_config: Any) -> Network:
        """The walked network, with the configs that were really used."""

        def stop(original: Any, builder: Any, network: Any, *args: Any, **kwargs: Any) -> None:
            raise _Finalized(self._walk(network))

        with Patches() as patches:
            adapters.forget_earlier_builds(patches)
            patches.wrap(_module("builder").Builder, "build_engine", stop)
            patches.wrap(_module("models.modeling_utils"), "share_embedding", self._share_embedding, optional=True)
            try:
                self._build(build_config, patches, quiet=True)
            except _Finalized as finalized:
                return finalized.network
        raise BuildError("TensorRT-LLM's build ended without a network.", "Use --frontend embedded.")

    def build_engine(self, build_config: Any, finalized: Callable[[Network], None]) -> Any:
        """A real build, which shows its network to `finalized` on the way. Returns TensorRT-LLM's own Engine."""

        def go_on(original: Callable[..., Any], builder: Any, network: Any, *args: Any, **kwargs: Any) -> Any:
            finalized(self._walk(network))
            return original(builder, network, *args, **kwargs)

        with Patches() as patches:
            patches.wrap(_module("builder").Builder, "build_engine", go_on)
            return self._build(build_config, patches, quiet=False)

    def _build(self, build_config: Any, patches: Patches, quiet: bool) -> Any:
        """With `quiet`, TensorRT's errors are collected for our own message, and not logged."""
        builder = _module("builder")

        def create_network(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            network = original(*args, **kwargs)
            if self.trt_network is None:
                self.trt_network = network.trt_network
                self._paths = {id(module): path for path, module in self.model.named_modules()}
                logger(module_of(self.trt_network)).take_errors()
                if quiet:
                    patches.enter_context(errors_collected(self.trt_network))
            return network

        def optimize_model(original: Callable[..., Any], model: Any, settled: Any, *args: Any, **kwargs: Any) -> Any:
            self._build_config = settled  # `build` works on a copy of its own, and this is where that can be seen.
            self.model = original(model, settled, *args, **kwargs)
            return self.model

        patches.replace(Recorder, "_current", self)
        patches.wrap(builder.Builder, "create_network", create_network)
        patches.wrap(builder, adapters.MODEL_OPTIMIZER, optimize_model)
        patches.wrap(_module("module").Module, "__call__", self._call)
        for export in adapters.OWN_EXPORTS:
            patches.replace(builder.Network, export, lambda *args, **kwargs: None, optional=True)
        for rewriter in _subclasses(_module("graph_rewriting").PatternRewriter):
            patches.wrap(rewriter, "match_and_rewrite", self._rewrite, optional=True)
            patches.wrap(rewriter, "rewrite", self._rewrite, optional=True)
        self._build_config = copy.deepcopy(build_config)
        if hasattr(build_config, "dry_run"):
            self._build_config.dry_run = False  # Every release hands its finalized network to `build_engine`.
        return builder.build(self.model, self._build_config)

    def _enter(self, path: str) -> None:
        count = self.trt_network.num_layers
        self.table.layer_modules.update(dict.fromkeys(range(self._assigned, count), self.module))
        self._assigned, self.module = count, path

    def _call(self, original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        outer = self.module
        self._enter(self._paths.get(id(module), outer))
        result = original(module, *args, **kwargs)
        self._enter(outer)
        return result

    def _rewrite(self, original: Callable[..., Any], rewriter: Any, layer: Any) -> Any:
        """A rewrite's layers take the module of the layer that they replace."""
        before = self.trt_network.num_layers
        result = original(rewriter, layer)
        after = self.trt_network.num_layers
        if after > before:
            self._enter(self.module)
            self._names += (self.trt_network.get_layer(index).name for index in range(len(self._names), before))
            module = self.table.layer_modules[self._names.index(layer.name)]
            self.table.layer_modules.update(dict.fromkeys(range(before, after), module))
        return result

    def _share_embedding(self, original: Callable[[Any], Any], model: Any) -> Any:
        """From 0.16 on, any `lm_head` without a weight is tied. Here it has none only because none was loaded."""
        by_name = {path.rpartition(".")[2]: module for path, module in model.named_modules()}
        head, embedding = by_name.get("lm_head"), by_name.get("vocab_embedding")
        if head is None or embedding is None or head.weight.is_inited():
            return original(model)
        if self._tied and tuple(head.weight.shape) == tuple(embedding.weight.shape):
            _ = embedding.weight.raw_value  # Gives it a value, as loading would. Later releases tie only such a table.
            return original(model)
        self.kept_untied = True
        return model

    def shape(self, tensor: Any) -> Shape:
        shape = shape_of(tensor)
        if shape is None:
            raise rejection(module_of(self.trt_network), f"the tensor {tensor.name}", self.module)
        return shape

    def _walk(self, network: Any) -> Network:
        table, definition = self.table, network.trt_network
        self._enter("")
        names = [definition.get_layer(index).name for index in range(definition.num_layers)]
        if definition is not self.trt_network:  # The sharding planner copies the layers into a network for each rank.
            modules = {self.trt_network.get_layer(int(i)).name: path for i, path in table.layer_modules.items()}
            table.layer_modules = {index: modules.get(name, "") for index, name in enumerate(names)}
        mapping = self.model.config.mapping
        table.rank, table.world_size = mapping.rank, mapping.world_size
        table.modules = {path: type(module).__name__ for path, module in self.model.named_modules()}
        for name, tensor in network._inputs.items():
            table.profiles[name] = [Profile(*map(tuple, (p.min, p.opt, p.max))) for p in tensor.profiles]
        table.model_config = plain_data(self.model.config)
        table.build_config = adapters.settings_of(self._build_config)
        self._record_layers(network, names)
        return walk(definition, table)

    def _record_layers(self, network: Any, names: list[str]) -> None:
        table, definition, records = self.table, network.trt_network, _module("network")
        parameters: dict[str, str] = {}
        for path, parameter in self.model.named_parameters():
            tensor = _tensor_of(parameter, network)
            if tensor is not None and tensor.trt_tensor.is_network_input:
                table.input_parameters[tensor.name] = path
            elif tensor is not None:
                parameters[tensor.producer.name] = path
        removed = network._removed_layers
        for index, name in enumerate(names):
            if name in removed:
                table.removed.add(index)
            if name in parameters:
                table.parameters[index] = parameters[name]
            elif (array := records.get_np_weight(definition, name)) is not None:
                if array.size <= MAX_SAVED_ELEMENTS and (values := _elements(array)) is not None:
                    table.values[index] = values
            elif index not in table.stand_ins and (info := records.get_plugin_info(definition, name)) is not None:
                table.plugins[index] = Plugin(info.plugin_creator.name, field_values(info.pfc_as_ndarray))


def _module(name: str) -> Any:
    return importlib.import_module(f"tensorrt_llm.{name}")


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield subclass
        yield from _subclasses(subclass)


def _tensor_of(parameter: Any, network: Any) -> Any:
    """What a parameter became in the network, if it is used. Early releases overwrite its value with that."""
    if hasattr(network, "get_parameter_tensor"):
        return network.get_parameter_tensor(parameter)
    held = (getattr(parameter, "_tensor", None), parameter._value)
    return next((tensor for tensor in held if hasattr(tensor, "trt_tensor")), None)


def _elements(array: Any) -> list[Any] | None:
    flat = array.reshape(-1)
    if array.dtype.kind == "V":  # Raw bytes: two are a bfloat16, which is the upper half of a float32.
        if array.itemsize != 2:
            return None
        flat = (flat.view("uint16").astype("uint32") << 16).view("float32")
    return list(flat.tolist())


def field_values(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """A plugin's fields as the network file holds them."""
    fields = {}
    for name, array in arrays.items():
        values = list(array) if isinstance(array, bytes) else _elements(array) or []
        fields[name] = values[0] if len(values) == 1 else values
    return fields
