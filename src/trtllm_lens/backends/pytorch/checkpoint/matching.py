"""The tensors that a model's definition needs, held against those that a checkpoint stores.

transformers renames and fuses some tensors as it loads. So a tensor that is absent is called missing only where other
blocks have it, or where nothing in its block is left over that it could be.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trtllm_lens.backends.pytorch.checkpoint.stored import FLOATS, block_of, scale_of
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.torch.definitions import EXPERTS, WEIGHT_FORMATS
from trtllm_lens.spec.module_patterns import plain_name
from trtllm_lens.spec.quantization import BLOCK_FP8, NVFP4, Quantization
from trtllm_lens.tensor_headers import StoredTensor

MISSING, SHAPE, DTYPE, UNMATCHED = "missing", "shape", "dtype", "unmatched"

_SECOND_SCALES = ("weight_scale_2", "weight_global_scale")  # NVFP4's scale of its scales.
_NO_PARAMETER = re.compile(r"scale|zero|inv_freq|g_idx|amax|correction_bias|weight_shape")
_ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d{1,9})\.(.+)")
_STACK = re.compile(r"(.*\.experts\.)(?P<part>gate_up|gate|up|down)(_proj(?:_blocks|\.weight)?)")
_NUMBER = re.compile(r"\.\d+\.")
# The types in which files hold each type of weight. 4-bit values are packed two to a byte.
_STORED_AS = {"fp8": ("fp8",), "int8": ("int8",), "fp4": ("uint8", "int8", "fp4"), "int4": ("uint8", "int8")}

Shape = tuple[int, ...]


class Fault(NamedTuple):
    kind: str
    name: str
    detail: str = ""


def pattern_of(name: str) -> str:
    """What the same tensor of every block and expert has in common."""
    return _NUMBER.sub(".*.", name)


class Matching:
    def __init__(self, model: DefinedModel, tensors: Mapping[str, StoredTensor], quantization: Quantization) -> None:
        self._model, self._quantization = model, quantization
        self._tensors = {plain_name(name): tensor for name, tensor in tensors.items()}
        self._patterns = set(map(pattern_of, self._tensors))
        self._in_block: dict[int | None, list[str]] = defaultdict(list)
        for name in self._tensors:
            self._in_block[block_of(name)].append(name)

    def faults(self) -> Iterator[Fault]:
        flow = self._model.flow
        experts = [flow.layers[index] for index in self._model.layers_of(EXPERTS)]
        stacked = {layer.module for layer in experts}
        needed = {
            self._stored_name(layer.parameter): flow.shape(layer.outputs[0])
            for layer in flow.layers
            if layer.parameter and layer.parameter.rpartition(".")[0] not in stacked
        }
        if self._in_block.keys() <= {None}:  # The blocks go by another name.
            yield from (Fault(UNMATCHED, name) for name in needed)
            return
        known = set(map(plain_name, needed))
        for name, shape in needed.items():
            yield from self._of_parameter(name, shape, known)
        for layer in experts:
            sizes = layer.attrs["intermediate_size"], layer.attrs["hidden_size"]
            yield from self._of_experts(self._stored_name(f"{layer.module}.*"), layer.attrs["num_experts"], sizes)

    def _stored_name(self, parameter: str) -> str:
        module, _, leaf = parameter.rpartition(".")
        return f"{self._model.facts.stored_names.get(module, module)}.{leaf}"

    def _of_parameter(self, name: str, shape: Shape, known: set[str]) -> Iterator[Fault]:
        plain = plain_name(name)
        module, _, leaf = plain.rpartition(".")
        if plain in self._tensors:
            yield from self._of_tensor(name, [shape])
        elif leaf == "weight" and (packed := self._tensors.get(f"{module}.weight_packed")):
            if math.prod(packed.shape) not in _counts(math.prod(shape), packed) and packed.dtype == "uint8":
                yield Fault(SHAPE, f"{name}_packed", f"is {packed}, and should hold {list(shape)} values")
        elif leaf == "weight" and f"{module}.qweight" in self._tensors:
            return
        elif pattern_of(plain) in self._patterns:
            yield Fault(MISSING, name)
        else:
            spare = [self._tensors[other] for other in self._left_over(block_of(name), known)]
            if not any(tensor.shape in _packings(shape, tensor) for tensor in spare):
                could_be_fused = any((len(tensor.shape) > 1) == (len(shape) > 1) for tensor in spare)
                yield Fault(UNMATCHED if could_be_fused else MISSING, name)

    def _left_over(self, block: int | None, known: set[str]) -> Iterator[str]:
        """Outside the blocks, a long name is an encoder's or a draft's."""
        for name in self._in_block[block]:
            is_near = block is not None or name.count(".") <= 3
            if is_near and name not in known and ".experts." not in name and not _NO_PARAMETER.search(name):
                yield name

    def _of_tensor(self, name: str, shapes: list[Shape]) -> Iterator[Fault]:
        """The tensor is there, and should have one of the shapes."""
        plain = plain_name(name)
        tensor, module = self._tensors[plain], plain.rpartition(".")[0]
        shape = next((shape for shape in shapes if tensor.shape in _packings(shape, tensor)), None)
        if shape is None:
            yield Fault(SHAPE, name, f"is {tensor}, and should have the shape {list(shapes[0])}")
        elif tensor.dtype in FLOATS:
            return
        elif len(shape) == 2 and plain.endswith(".weight"):
            yield from self._of_quantized(name, module, shape)
        else:
            yield Fault(DTYPE, name, f"is {tensor}, and should be of a floating-point type")

    def _of_quantized(self, name: str, module: str, shape: Shape) -> Iterator[Fault]:
        tensor, own = self._tensors[f"{module}.weight"], name.rpartition(".")[0]
        holder = match[1] if (match := _ONE_EXPERT.fullmatch(own)) else own
        algo = self._quantization.scheme_of([holder], bool(match), block_of(name) is not None).algo
        form, scale = WEIGHT_FORMATS.get(algo), scale_of(self._tensors, module)
        if form and tensor.dtype not in _STORED_AS[form.dtype]:
            yield Fault(DTYPE, name, f"is {tensor}, which is not how {algo} is stored")
        elif not (algo or scale):
            yield Fault(DTYPE, name, f"is {tensor}, with no scale and no quantization in the config")
        elif not scale:
            yield Fault(MISSING, f"{own}.weight_scale_inv" if algo == BLOCK_FP8 else f"{own}.weight_scale")
        elif algo == NVFP4 and not any(f"{module}.{second}" in self._tensors for second in _SECOND_SCALES):
            yield Fault(MISSING, f"{own}.{_SECOND_SCALES[0]}")
        elif form and algo in (BLOCK_FP8, NVFP4) and len(self._tensors[scale].shape) == 2:
            wanted = (-(-shape[0] // form.rows), -(-shape[1] // form.columns))
            if self._tensors[scale].shape != wanted:
                detail = f"is {self._tensors[scale]}, and should have the shape {list(wanted)}"
                yield Fault(SHAPE, f"{own}.{scale.rpartition('.')[2]}", detail)

    def _of_experts(self, name: str, count: int, sizes: tuple[int, int]) -> Iterator[Fault]:
        """A checkpoint has tensors for each expert, or stacks of all. `sizes` are an expert's width and its input's."""
        stored = [other for other in self._in_block[block_of(name)] if ".experts." in other]
        singles = [match for other in stored if (match := _ONE_EXPERT.fullmatch(other))]
        if not stored:
            is_elsewhere = any(".experts." in pattern for pattern in self._patterns)
            yield Fault(MISSING if is_elsewhere else UNMATCHED, name)
        elif not singles:
            yield from self._of_stacks(stored, count, sizes)
        else:
            width, hidden = sizes
            stem = f"{pattern_of(singles[0][1])}.*."
            leaves = sorted(
                x.removeprefix(stem) for x in self._patterns if x.startswith(stem) and x.endswith(".weight")
            )
            for leaf in leaves:
                is_down = leaf.startswith(("down", "w2"))
                shapes: list[Shape] = [(hidden, width)] if is_down else [(width, hidden), (2 * width, hidden)]
                for each in (f"{singles[0][1]}.{number}.{leaf}" for number in range(count)):
                    yield from self._of_tensor(each, shapes) if each in self._tensors else [Fault(MISSING, each)]

    def _of_stacks(self, stored: list[str], count: int, sizes: tuple[int, int]) -> Iterator[Fault]:
        """Models order and pack a stack's axes in their own ways, so only the number of values is held to."""
        stacks = {name: match for name in stored if (match := _STACK.fullmatch(name))}
        for name in stored:
            tensor, values = self._tensors[name], math.prod(sizes) * (2 if "gate_up" in name else 1)
            if len(tensor.shape) > 2 and tensor.shape[0] != count:
                yield Fault(SHAPE, name, f"is {tensor}, and should hold {count} experts")
            elif (
                name in stacks and len(tensor.shape) > 2 and math.prod(tensor.shape[1:]) not in _counts(values, tensor)
            ):
                yield Fault(SHAPE, name, f"is {tensor}, and should hold {values:,} values of each expert")
        if len({match["part"] == "down" for match in stacks.values()}) == 1:
            match = next(iter(stacks.values()))
            yield Fault(MISSING, match.expand(r"\1gate_up\3" if match["part"] == "down" else r"\1down\3"))


def _counts(values: int, tensor: StoredTensor) -> list[int]:
    """The numbers of elements that so many values may take. Integers may be packed, down to 4 bits each."""
    if "int" not in tensor.dtype:
        return [values]
    return [values * bits // DTYPE_BITS[tensor.dtype] for bits in (4, 8)]


def _packings(shape: Shape, tensor: StoredTensor) -> list[Shape]:
    """The shapes that a tensor of this type may have. FP4 packs along a row, and ModelOpt's INT4 down a column."""
    if tensor.dtype in ("uint8", "int8") and len(shape) == 2:
        return [shape, (shape[0], shape[1] // 2), (shape[0] // 2, shape[1])]
    return [shape]
