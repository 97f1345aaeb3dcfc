"""The types, widths and group sizes that the plugins' kernels take."""

from __future__ import annotations

from collections.abc import Iterator

from trtllm_lens.backends.tensorrt.calls import Call
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.ops.fields import NVFP4
from trtllm_lens.ops.plugins.gemms import ExpertFields, GemmFields, GroupwiseFields, PerChannelFields, WeightOnlyFields
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change

# Weights are interleaved in tiles of this many rows, or twice as many for FP8 activations (mixed_gemm_B_layout.h).
_TILE = 64
# They are transposed this many bytes at a time (cutlass_preprocessors.cpp).
_VECTOR_BYTES = 32
_GROUP_SIZES = (64, 128)
# Their converters go through ModelWeightsLoader, which pads W8A16 and W4A16 shards as the network does.
_PADDING_FAMILIES = ("llama", "qwen", None)


def check_group_size(call: Call) -> Iterator[Finding]:
    if not isinstance(call.fields, GroupwiseFields):
        return
    size = call.fields.group_size
    if call.fields.fp8_activations and size != 128:
        yield call.finding("group-size", "error", f"group_size is {size}, but the W4A8 kernels take only 128.")
    elif size not in _GROUP_SIZES:
        message = f"group_size is {size}. The build only warns, but at run time the kernels take only 64 and 128."
        yield call.finding("group-size", "error", message)


def check_widths(call: Call, build: Build | None = None) -> Iterator[Finding]:
    """`build` is given with a call that was predicted from it."""
    fields = call.fields
    if isinstance(fields, GroupwiseFields):
        tile = 2 * _TILE if fields.fp8_activations else _TILE
        yield from _weight_only(call, build, fields.packed_bits, tile, fields.group_size)
    elif isinstance(fields, PerChannelFields):
        yield from _weight_only(call, build, fields.weight_bits, _TILE, 0)
    elif isinstance(fields, ExpertFields):
        yield from _experts(call, fields)
    elif call.operator.alignment:
        yield from _aligned(call, "error", *call.operator.alignment)
    elif isinstance(fields, GemmFields) and fields.use_fp8:
        yield from _aligned(call, "warning", "FP8", 16, 16)


def _subject(call: Call, width: int) -> str:
    return f"{call.origin} gives a shard of {width}" if call.origin else f"A shard is {width} wide"


def _untiled(width: int, bits: int, tile: int) -> list[str]:
    if width * bits % (8 * _VECTOR_BYTES):
        return [f"{width * bits / 8:.10g} bytes of int{bits}, not a multiple of {_VECTOR_BYTES}"]
    return [f"not a multiple of the kernels' {tile} rows"] if width % tile else []


def _weight_only(call: Call, build: Build | None, bits: int, tile: int, group: int) -> Iterator[Finding]:
    for width, is_input in ((call.input_width, True), (call.output_width, False)):
        reasons = _untiled(width, bits, tile)
        # Groups run along the input, but the layers pad both sides to whole groups.
        # A group size that no kernel takes has its own finding.
        if group in _GROUP_SIZES and width % group and (is_input or build):
            reasons.append(f"{width / group:.6g} groups of {group}")
        if reasons:
            severity, outcome = _after_padding(call, build)
            message = f"{_subject(call, width)}: {', and '.join(reasons)}.{outcome}"
            yield call.finding("quantized-shard", severity, message)
            return


def _after_padding(call: Call, build: Build | None) -> tuple[Severity, str]:
    if build is None:
        return "error", ""
    in_mlp = ".mlp." in call.module
    if isinstance(call.fields, PerChannelFields) and in_mlp and build.family in _PADDING_FAMILIES:
        return "warning", " The network pads it, so the build fails unless the converter padded it too."
    severity: Severity = "error" if build.family else "warning"
    return severity, " The network pads it, but converting or loading the weights fails."


def _experts(call: Call, fields: ExpertFields) -> Iterator[Finding]:
    in_fp4 = fields.quant_mode & NVFP4
    bits = None if in_fp4 else fields.packed_bits
    multiple = 32 if in_fp4 else {"fp8": 16, "float32": 4}.get(fields.type_id, 8)  # 128 bits
    for width in (fields.expert_inter_size, call.input_width):
        reasons = _untiled(width, bits, _TILE) if bits else []
        if fields.group_size in _GROUP_SIZES and width % fields.group_size:
            reasons.append(f"{width / fields.group_size:.6g} groups of {fields.group_size}")
        if reasons:
            message = f"{_subject(call, width)}: {reasons[0]}. Experts are not padded."
            yield call.finding("quantized-shard", "error", message)
        elif width % multiple:
            message = f"{_subject(call, width)}, but the expert kernels need a multiple of {multiple}."
            yield call.finding("kernel-alignment", "error", message)


def _aligned(call: Call, severity: Severity, kernels: str, for_input: int, for_output: int) -> Iterator[Finding]:
    for width, multiple in ((call.input_width, for_input), (call.output_width, for_output)):
        if width % multiple:
            message = f"{_subject(call, width)}, but the {kernels} kernels need a multiple of {multiple}."
            yield call.finding("kernel-alignment", severity, message)
            return


def check_types(call: Call) -> Iterator[Finding]:
    """A plugin's type against its data's (`supportsFormatCombination`). Weakly typed networks convert the data."""
    if not call.operator.reads_own_type:
        return
    wanted, flag = call.fields.input_type, call.operator.flag
    if isinstance(call.fields, WeightOnlyFields) and wanted == "float32":
        message = "The weight-only kernels take float16 or bfloat16 activations, and the model is float32."
        yield call.finding(
            "plugin-type", "error", message, "Convert the checkpoint with --dtype float16.", Change(dtype="float16")
        )
    elif wanted and wanted != call.input_dtype:
        message = (
            f"{flag or f'The {call.operator.name} plugin'} is {wanted}, but the model gives it {call.input_dtype}."
        )
        fix = f"Use --{flag} auto." if flag else f"Create the plugin with type {call.input_dtype}."
        yield call.finding("plugin-type", "error", message, fix)
