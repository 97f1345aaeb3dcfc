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

from trtllm_lens.backends.pytorch.checkpoint.stored import FLOATS, ROUTERS, block_of, scale_of
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.ops.torch.definitions import EXPERTS, WEIGHT_FORMATS
from trtllm_lens.spec.module_patterns import plain_name
from trtllm_lens.spec.quantization import BLOCK_FP8, FP8, NVFP4, ROWWISE, Quantization
from trtllm_lens.tensor_headers import StoredTensor

MISSING, SHAPE, DTYPE, UNMATCHED = "missing", "shape", "dtype", "unmatched"

_SECOND_SCALES = ("weight_scale_2", "weight_global_scale")  # NVFP4's scale of its scales.
_NO_PARAMETER = re.compile(r"scale|zero|inv_freq|g_idx|amax|correction_bias|weight_shape")
_ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d{1,9})\.(.+)")
_STACK = re.compile(r"(.*\.experts\.)(?P<part>gate_up|gate|up|down)(_proj(?:_blocks|\.weight)?)")
_NUMBER = re.compile(r"\.\d+\.")
# The types in which files hold each type of weight. 4-bit values are packed two to a byte.
_STORED_AS = {"fp8": ("fp8",), "int8": ("int8",), "fp4": ("uint8", "int8", "fp4"), "int4": ("uint8", "int8")}
_FEWEST_BITS = 3  # No format that loads stores a value in so few.

Shape = tuple[int, ...]


class Fault(NamedTuple):
    kind: str
    name: str
    detail: str = ""
    fix: str = "Use the config.json that was saved with these weights, or download or export them again."


def pattern_of(name: str) -> str:
    """What the same tensor of every block and expert has in common."""
    return _NUMBER.sub(".*.", name)


class Matching:
    def __init__(self, model: DefinedModel, tensors: Mapping[str, StoredTensor], quantization: Quantization) -> None:
        self._model, self._quantization, self._names = model, quantization, tensors.keys()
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
        if fault := self._of_prefix(needed):
            yield fault
            return
        if self._in_block.keys() <= {None}:
            yield from self._without_blocks(needed)
            return
        known = set(map(plain_name, needed))
        for name, shape in needed.items():
            yield from self._of_parameter(name, shape, known)
        for layer in experts:
            sizes = layer.attrs["intermediate_size"], layer.attrs["hidden_size"]
            yield from self._of_experts(self._stored_name(f"{layer.module}.*"), layer.attrs["num_experts"], sizes)

    def _of_prefix(self, needed: Mapping[str, Shape]) -> Fault | None:
        """The blocks are all there, with something else before their names. Only a multimodal loader allows for it.

        Routers are left out, since the definition does not tell what a checkpoint calls them.
        """
        names = [x for x in needed if block_of(x) is not None and not x.rpartition(".")[0].endswith(ROUTERS)]
        if self._model.facts.left_out or not names or not self._names.isdisjoint(names):
            return None
        tails = [plain_name(name).removeprefix("model.") for name in names]
        prefixes = [name.removesuffix(tails[0]) for name in self._names if name.endswith(tails[0])]
        if any(prefix and plain_name(prefix) == "model." for prefix in prefixes):
            return None
        for prefix in prefixes:
            if all(prefix + tail in self._names for tail in tails):
                detail = f"is stored as {prefix[:80]}{tails[0]}, where the loader does not look, and so are all blocks"
                fix = f"Save the weights again from {self._model.flow.network.name} itself, not a part or a wrapper."
                return Fault(MISSING, names[0], detail, fix)
        return None

    def _without_blocks(self, needed: Mapping[str, Shape]) -> list[Fault]:
        """The blocks go by another name, unless the files are too small to hold them under any."""
        values = sum(map(math.prod, needed.values()))
        bits = sum(math.prod(tensor.shape) * DTYPE_BITS.get(tensor.dtype, 8) for tensor in self._tensors.values())
        if bits >= _FEWEST_BITS * values:
            return [Fault(UNMATCHED, name) for name in needed]
        name = next((name for name in needed if block_of(name) is not None), next(iter(needed)))
        detail = (
            f"is missing, as are all blocks: the files hold {bits // 8:,} bytes, in tensors such as "
            f"{min(self._names)[:160]}, and the model has at least {values:,} values"
        )
        return [Fault(MISSING, name, detail, "Name the whole model. If this is an adapter, merge it into its model.")]

    def _algo_of(self, name: str) -> str:
        """What the config says of a tensor's module."""
        holder, experts, _ = name.partition(".experts.")
        module = f"{holder}.experts" if experts else name.rpartition(".")[0]
        return self._quantization.scheme_of([module], bool(experts), block_of(name) is not None).algo

    def _stored_name(self, parameter: str) -> str:
        module, _, leaf = parameter.rpartition(".")
        return f"{self._model.facts.stored_names.get(module, module)}.{leaf}"

    def _of_parameter(self, name: str, shape: Shape, known: set[str]) -> Iterator[Fault]:
        plain = plain_name(name)
        module, _, leaf = plain.rpartition(".")
        if plain in self._tensors:
            yield from self._of_tensor(name, [shape])
        elif leaf == "weight" and (packed := self._tensors.get(f"{module}.weight_packed")):
            if packed.dtype == "uint8" and not _holds(packed, math.prod(shape), self._algo_of(name)):
                yield Fault(SHAPE, f"{name}_packed", f"is {packed}, and should hold {list(shape)} values")
        elif leaf == "weight" and f"{module}.qweight" in self._tensors:
            return  # Its format is the fault, which `check_agreement` or the rule on formats names.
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
        algo = "" if tensor.dtype in FLOATS else self._algo_of(name)
        shape = next((shape for shape in shapes if tensor.shape in _packings(shape, tensor, algo)), None)
        if shape is None:
            wanted = _packings(shapes[0], tensor, algo)[0]
            yield Fault(SHAPE, name, f"is {tensor}, and should have the shape {list(wanted)}")
        elif tensor.dtype in FLOATS:
            return
        elif len(shape) == 2 and plain.endswith(".weight"):
            yield from self._of_quantized(name, module, shape, algo)
        else:
            yield Fault(DTYPE, name, f"is {tensor}, and should be of a floating-point type")

    def _of_quantized(self, name: str, module: str, shape: Shape, algo: str) -> Iterator[Fault]:
        tensor, own = self._tensors[f"{module}.weight"], name.rpartition(".")[0]
        form, scale = WEIGHT_FORMATS.get(algo), scale_of(self._tensors, module)
        if form and tensor.dtype not in _STORED_AS[form.dtype]:
            yield Fault(DTYPE, name, f"is {tensor}, which is not how {algo} is stored")
        elif not (algo or scale):
            yield Fault(DTYPE, name, f"is {tensor}, with no scale and no quantization in the config")
        elif not scale:
            yield Fault(MISSING, f"{own}.weight_scale_inv" if algo == BLOCK_FP8 else f"{own}.weight_scale")
        elif algo == NVFP4 and not any(f"{module}.{second}" in self._tensors for second in _SECOND_SCALES):
            yield Fault(MISSING, f"{own}.{_SECOND_SCALES[0]}")
        elif form and algo in (FP8, ROWWISE, BLOCK_FP8, NVFP4):
            steps = (form.rows, form.columns)
            wanted = tuple(-(-size // step) for size, step in zip(shape, steps, strict=True) if step)
            if not _is_scale_of_shape(self._tensors[scale], wanted):
                detail = f"is {self._tensors[scale]}, and should have the shape {list(wanted)} in {algo}"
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
            elif name in stacks and len(tensor.shape) > 2 and not _holds(tensor, count * values, self._algo_of(name)):
                yield Fault(SHAPE, name, f"is {tensor}, and should hold {values:,} values of each expert")
        if len({match["part"] == "down" for match in stacks.values()}) == 1:
            match = next(iter(stacks.values()))
            yield Fault(MISSING, match.expand(r"\1gate_up\3" if match["part"] == "down" else r"\1down\3"))


def _is_scale_of_shape(scale: StoredTensor, wanted: Shape) -> bool:
    """Tools add axes of one to a scale, and a loader repeats a scalar to fill its place."""
    if len(scale.shape) == len(wanted) == 2:
        return scale.shape == wanted
    return math.prod(scale.shape) in (1, math.prod(wanted))


def _value_bits(algo: str) -> tuple[int, ...]:
    """The bits that a value may take among integers. It is either, where the algorithm does not store integers."""
    if "FP4" in algo or algo.startswith("W4"):
        return (4,)
    return (8,) if algo.startswith("W8") else (8, 4)


def _holds(tensor: StoredTensor, values: int, algo: str) -> bool:
    """Whether it has room for just so many values, in any order."""
    if "int" not in tensor.dtype:
        return math.prod(tensor.shape) == values
    return any(math.prod(tensor.shape) * DTYPE_BITS[tensor.dtype] == values * bits for bits in _value_bits(algo))


def _packings(shape: Shape, tensor: StoredTensor, algo: str = "") -> list[Shape]:
    """The shapes that a tensor of this type may have. FP4 packs along a row, and INT4 also down a column."""
    if tensor.dtype not in ("uint8", "int8") or len(shape) != 2:
        return [shape]
    along_rows, down_columns = (shape[0], shape[1] // 2), (shape[0] // 2, shape[1])
    by_bits = {8: [shape], 4: [along_rows] if "FP4" in algo else [down_columns, along_rows]}
    return [packing for bits in _value_bits(algo) for packing in by_bits[bits]]
