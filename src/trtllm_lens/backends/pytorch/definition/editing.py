"""A network while it is being changed. Layers and tensors keep their numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.definition import Dataflow
from trtllm_lens.graph.network import Layer, Network, Shape, Tensor


class EditedNetwork:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.layers = list(flow.layers)
        self.tensors = list(flow.network.tensors)
        self._before: dict[int, list[Layer]] = {}
        self._after: dict[int, list[Layer]] = {}

    def shape(self, tensor: int | None) -> Shape:
        assert tensor is not None
        return self.tensors[tensor].shape

    def resize(self, tensor: int | None, axis: int, size: int) -> None:
        assert tensor is not None
        shape = list(self.shape(tensor))
        shape[axis] = size
        self.tensors[tensor] = replace(self.tensors[tensor], shape=tuple(shape))

    def set(self, index: int, **attrs: Any) -> None:
        self.layers[index] = replace(self.layers[index], attrs=self.layers[index].attrs | attrs)

    def new(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def parameter(self, index: int, path: str, dtype: str, shape: Shape) -> int:
        """A parameter that comes just before the layer at `index`."""
        module, _, own = path.rpartition(".")
        name = f"{module}/CONSTANT_{own}"
        tensor = self.new(Tensor(f"{name}_output_0", dtype, shape))
        self._before.setdefault(index, []).append(Layer(name, "CONSTANT", module, (), (tensor,), parameter=path))
        return tensor

    def insert(
        self,
        index: int,
        op: str,
        module: str,
        given: Sequence[tuple[str, int]],
        result: Tensor,
        attrs: Mapping[str, Any] = {},
        view: bool = False,
    ) -> int:
        """A new layer just before the one at `index`, which reads the tensors that are `given` with their arguments."""
        name = f"{module}/{op}_{len(self.tensors)}".lstrip("/")
        output = self.new(replace(result, name=f"{name}_output_0"))
        arguments, inputs = zip(*given, strict=True)
        added = Layer(name, op, module, inputs, (output,), dict(attrs), arguments=arguments, view=view)
        self._before.setdefault(index, []).append(added)
        return output

    def reroute(self, index: int, old: int, new: int) -> None:
        """The layer reads the new tensor in place of the old."""
        layer = self.layers[index]
        self.layers[index] = replace(layer, inputs=tuple(new if tensor == old else tensor for tensor in layer.inputs))

    def precede(
        self,
        index: int,
        op: str,
        module: str,
        places: Sequence[int],
        results: Sequence[Tensor],
        more: Mapping[str, int] = {},
        **attrs: Any,
    ) -> None:
        """Pass the layer's inputs at these places through a new layer, which also takes `more` by name."""
        layer, name = self.layers[index], f"{module}/{op}_{index}"
        inputs, given = list(layer.inputs), tuple(layer.inputs[place] for place in places)
        outputs = tuple(self.new(replace(x, name=f"{name}_output_{at}")) for at, x in enumerate(results))
        for place, tensor in zip(places, outputs, strict=True):
            inputs[place] = tensor
        self.layers[index] = replace(layer, inputs=tuple(inputs))
        arguments = (*["input"] * len(given), *more)
        added = Layer(name, op, module, (*given, *more.values()), outputs, attrs, arguments=arguments)
        self._before.setdefault(index, []).append(added)

    def follow(self, index: int, op: str, module: str, given: Tensor | None = None, /, **attrs: Any) -> None:
        """Pass the layer's result through a new layer. The layer itself then gives a tensor like `given`."""
        layer, name = self.layers[index], f"{module}/{op}_{index}".lstrip("/")
        result = layer.outputs[0]
        own = self.new(replace(given or self.tensors[result], name=f"{layer.name}_output_0"))
        if self.tensors[result].name == self.tensors[own].name:
            self.tensors[result] = replace(self.tensors[result], name=f"{name}_output_0")
        self.layers[index] = replace(layer, outputs=(own, *layer.outputs[1:]))
        self._after.setdefault(index, []).insert(
            0, Layer(name, op, module, (own,), (result,), attrs, arguments=("input",))
        )

    def finished(self) -> Network:
        layers: list[Layer] = []
        for index, layer in enumerate(self.layers):
            layers += (*self._before.get(index, ()), layer, *self._after.get(index, ()))
        return replace(self.flow.network, layers=tuple(layers), tensors=tuple(self.tensors))
