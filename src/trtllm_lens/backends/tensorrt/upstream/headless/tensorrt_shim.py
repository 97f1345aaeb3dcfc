"""TensorRT-RTX under the name `tensorrt`, with the plugin API that it lacks answered by stand-ins."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from trtllm_lens.backends.tensorrt.upstream.recorder import Recorder, field_values
from trtllm_lens.graph.network import Plugin
from trtllm_lens.releases import Release
from trtllm_lens.trt.runtime import tensorrt
from trtllm_lens.trt.stand_ins import StandIn, StandInBuilder, no_rule


@dataclass
class _PluginField:
    name: str
    data: Any = None
    type: Any = None


@dataclass
class _CreatedPlugin:
    plugin_type: str
    plugin_version: str
    plugin_namespace: str
    fields: dict[str, Any]
    num_outputs: int = 0


@dataclass
class _Creator:
    name: str
    plugin_version: str
    plugin_namespace: str = ""

    def create_plugin(self, name: str, collection: Sequence[_PluginField], phase: Any = None) -> _CreatedPlugin:
        fields = field_values({field.name: field.data for field in collection})
        return _CreatedPlugin(self.name, self.plugin_version, self.plugin_namespace, fields)


class _Registry:
    """Has a creator of any name. A plugin with no shape rule is refused where it is added, in its module."""

    get_creator = get_plugin_creator = _Creator
    plugin_creator_list = all_creators = ()

    def register_creator(self, creator: Any, namespace: str = "") -> bool:
        return True


class _PluginLayer:
    """A stand-in, as the one layer that TensorRT-LLM takes it for."""

    def __init__(self, stand_in: StandIn, plugin: _CreatedPlugin | None, layer_type: Any) -> None:
        self._stand_in = stand_in
        self.plugin = plugin
        self.type = layer_type
        self.num_inputs = len(stand_in.inputs)
        self.num_outputs = len(stand_in.outputs)
        self.get_input = stand_in.inputs.__getitem__
        self.set_input = stand_in.inputs.__setitem__
        self.get_output = stand_in.outputs.__getitem__

    @property
    def name(self) -> str:
        return self._stand_in.name

    @name.setter
    def name(self, name: str) -> None:
        self._stand_in.name = name

    # Graph rewrites check that a layer is an ILayer, and assign its class to reach its attributes.
    @property
    def __class__(self) -> Any:
        return tensorrt().IPluginV2Layer

    @__class__.setter
    def __class__(self, cls: Any) -> None:
        pass


class _Plugins:
    """The stand-ins of the network that is being recorded."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._builder = StandInBuilder(recorder.trt_network, recorder.table)
        self.layers: dict[int, _PluginLayer] = {}

    def add(self, inputs: Sequence[Any], plugin: Any, layer_type: Any) -> _PluginLayer:
        start = self._recorder.trt_network.num_layers
        record = Plugin(plugin.plugin_type, plugin.fields)
        stand_in = self._builder.add(record, inputs, self._recorder.module, self._recorder.shape)
        plugin.num_outputs = len(stand_in.outputs)
        self.layers[start] = _PluginLayer(stand_in, plugin, layer_type)
        for index in range(start + 1, stand_in.end):
            # A rewrite must not count a stand-in's other layers among a tensor's users.
            unconnected = StandIn(f"(Stand-in {index})", record, [], [], index + 1)
            self.layers[index] = _PluginLayer(unconnected, None, tensorrt().LayerType.IDENTITY)
        return self.layers[start]


def _plugins() -> _Plugins:
    recorder = Recorder.current()
    if recorder.plugins is None:
        recorder.plugins = _Plugins(recorder)
    plugins: _Plugins = recorder.plugins
    return plugins


def install(release: Release) -> None:
    """It passes for the TensorRT that the release was made for: TensorRT-LLM chooses some layers by that."""
    sys.modules["tensorrt"] = None  # type: ignore[assignment]  # Even with a GPU, real plugins cannot be had.
    rtx = tensorrt()
    _extend_network(rtx, release)
    _accept_writes(rtx.ITensor, "dtype", rtx.ITensor.dtype.fget)
    _accept_writes(rtx.ITensor, "location", lambda tensor: rtx.TensorLocation.DEVICE)
    rtx.ITensor.set_dynamic_range = lambda tensor, low, high: True  # Only weakly typed INT8 builds read it.
    for cls in (rtx.IActivationLayer, rtx.IFillLayer):
        _accept_arrays(cls, "alpha")
        _accept_arrays(cls, "beta")

    shim = ModuleType("tensorrt")
    vars(shim).update({name: value for name, value in vars(rtx).items() if not name.startswith("__")})
    registry = _Registry()
    vars(shim).update(
        __version__=release.tensorrt,
        __spec__=rtx.__spec__,
        tensorrt=shim,
        PluginField=_PluginField,
        PluginFieldCollection=list,
        get_plugin_registry=lambda: registry,
    )
    sys.modules["tensorrt"] = shim


def _accept_writes(cls: Any, name: str, read: Callable[[Any], Any]) -> None:
    """For what a strongly typed network infers by itself, or that only the engine build reads."""
    setattr(cls, name, property(read, lambda instance, value: None))


def _accept_arrays(cls: Any, name: str) -> None:
    """These releases pin a numpy in which an array of one element passes for a number."""
    native = getattr(cls, name)

    def write(layer: Any, value: Any) -> None:
        native.fset(layer, value.item() if hasattr(value, "item") else value)

    setattr(cls, name, property(native.fget, write))


def _extend_network(rtx: Any, release: Release) -> None:
    definition, kinds = rtx.INetworkDefinition, rtx.LayerType
    native_layer = definition.get_layer

    def get_layer(network: Any, index: int) -> Any:
        return _plugins().layers.get(index) or native_layer(network, index)

    def add_plugin(inputs: Sequence[Any], plugin: Any, layer_type: Any) -> Any:
        is_compiled = isinstance(plugin, _CreatedPlugin)
        if not (is_compiled and release.has_rule_for(plugin.plugin_type, plugin.fields)):
            raise no_rule(plugin.plugin_type if is_compiled else type(plugin).__name__, Recorder.current().module)
        return _plugins().add(inputs, plugin, layer_type)

    def add_plugin_v2(network: Any, inputs: Sequence[Any], plugin: Any) -> Any:
        return add_plugin(inputs, plugin, kinds.PLUGIN_V2)

    def add_plugin_v3(network: Any, inputs: Sequence[Any], shape_inputs: Sequence[Any], plugin: Any) -> Any:
        return add_plugin([*inputs, *shape_inputs], plugin, kinds.PLUGIN_V3)

    definition.get_layer = get_layer
    definition.add_plugin_v2 = add_plugin_v2
    definition.add_plugin_v3 = add_plugin_v3
    definition.add_normalization = definition.add_normalization_v2
