"""The network file, `rank{N}.json`: see docs/formats.md."""

from __future__ import annotations

import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, parse_json, read_bytes
from trtllm_lens.graph.network import Layer, Network, Plugin
from trtllm_lens.graph.validate import validate
from trtllm_lens.printable import format_bytes, printable

FORMAT = "trtllm-lens-network"
VERSION = 1
MAX_FILE_BYTES = 256 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_WRITE_AGAIN = "Write it again with trtllm-build --dry-run --visualize-network."
# JSON has no infinity, but readers round a number that is too large to it. For NaN there is no such way.
_INFINITIES = {math.inf: msgspec.Raw(b"1e999"), -math.inf: msgspec.Raw(b"-1e999")}
_NAN = {"$float": "nan"}
# How each front end's `source` read before the files had `frontend` and `release`.
_OLD_SOURCES = {
    "onnx": r".*, as the ONNX parser of |TensorRT-LLM's --visualize_network file",
    "engine": r"A built engine's layers",
    "embedded": r"trtllm-lens embedded front end",
    "upstream": r"(upstream: )?TensorRT-LLM [\d(]",
}
_OLD_RELEASE = re.compile(r"TensorRT-LLM v?(\d+\.\d(?:[\w.+-]*\w)?)")


class _Preamble(msgspec.Struct):
    format: Any = None
    version: Any = None


def encode(network: Network) -> bytes:
    """The file's content: strict JSON, the same bytes for the same network."""
    return _file_of(_spell_network(network))


class FileTemplate:
    """What the files of networks have in common that differ only in their configs and in the layers at `gaps`."""

    def __init__(self, network: Network, gaps: Sequence[int]) -> None:
        self._gaps = gaps
        self._own = [(network.layers[gap], _raw(_spell_layer(network.layers[gap]))) for gap in gaps]
        self._fields = {name: _raw(getattr(network, name)) for name in ("modules", "tensors", "inputs")}
        bounds = itertools.pairwise([-1, *gaps, len(network.layers)])
        self._between = [_raw_layers(network.layers[after + 1 : before]) for after, before in bounds]

    def encode(self, network: Network) -> bytes:
        layers: list[Any] = list(self._between[0])
        for gap, (own, encoded), following in zip(self._gaps, self._own, self._between[1:], strict=True):
            layers.append(encoded if network.layers[gap] is own else _spell_layer(network.layers[gap]))
            layers += following
        return _file_of(replace(_spell_network(replace(network, layers=())), layers=layers, **self._fields))


def _raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def _raw_layers(layers: Sequence[Layer]) -> list[msgspec.Raw]:
    """Neighbours in the list of layers, with their commas, as one element of it."""
    return [msgspec.Raw(msgspec.json.encode(list(map(_spell_layer, layers)))[1:-1])] if layers else []


def _file_of(spelled: Network) -> bytes:
    header = b'{"format":"%s","version":%d,' % (FORMAT.encode(), VERSION)
    return b"".join((header, memoryview(msgspec.json.encode(spelled))[1:], b"\n"))


def read_network(path: StrPath) -> Network:
    """The network in a `.json` or `.json.gz` file. Anything amiss is an `InputError`."""
    data = read_bytes(path, MAX_FILE_BYTES)
    if data.startswith(_GZIP_MAGIC):
        data = _decompress(data, path)
    return decode(data, path)


def decode(data: bytes, origin: StrPath) -> Network:
    """The network that a file's content holds. `origin` names it in errors."""
    try:
        header = msgspec.json.decode(data, type=_Preamble)
        _check_header(header.format, header.version, origin)
        network = msgspec.json.decode(data, type=Network)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        network = _decode_leniently(data, origin)
    if b"$float" in data:
        network = _with_numbers(network)
    validate(network, str(origin))
    return network if network.frontend or network.release else _with_origin(network)


def _with_origin(network: Network) -> Network:
    """The first files of version 1 name their front end and release only in the words of `source`."""
    frontend = next((name for name, words in _OLD_SOURCES.items() if re.match(words, network.source)), None)
    named = None if frontend == "onnx" else _OLD_RELEASE.search(network.source)
    return replace(network, frontend=frontend, release=named[1] if named else None)


def _decode_leniently(data: bytes, origin: StrPath) -> Network:
    """The slow path, for byte order marks, UTF-16 and infinities, and for saying what is wrong."""
    document = parse_json(data, origin)
    fields = document if isinstance(document, dict) else {}
    _check_header(fields.get("format"), fields.get("version"), origin)
    try:
        return msgspec.convert(document, Network)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{origin} is a damaged network file: {printable(str(error))}. {_WRITE_AGAIN}") from None


def _check_header(format_name: object, version: object, origin: StrPath) -> None:
    if format_name != FORMAT:
        raise InputError(
            f'{origin} is not a network file: its "format" is not "{FORMAT}". '
            "Name a rank{N}.json that trtllm-build --visualize-network wrote."
        )
    if type(version) is not int or version < 1:
        raise InputError(f'{origin} has no valid "version": it should be {VERSION}. {_WRITE_AGAIN}')
    if version > VERSION:
        raise InputError(
            f'{origin} has "version" {version}, and this release reads up to {VERSION}. Upgrade trtllm-lens.'
        )


def _decompress(data: bytes, path: StrPath) -> bytes:
    stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    try:
        content = stream.decompress(data, MAX_FILE_BYTES + 1)
    except zlib.error:
        raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None
    if len(content) > MAX_FILE_BYTES:
        limit = format_bytes(MAX_FILE_BYTES)
        raise InputError(f"{path} unpacks to more than the limit of {limit}. Check that it is the right file.")
    if not stream.eof:
        raise InputError(f"{path} is a gzip file that is cut short. Copy it again.")
    return content


def _spell_network(network: Network) -> Network:
    return replace(
        network,
        model_config=_spell(network.model_config),
        build_config=_spell(network.build_config),
        layers=tuple(map(_spell_layer, network.layers)),
        generation=network.generation and _spell_network(network.generation),
    )


def _spell_layer(layer: Layer) -> Layer:
    if layer.value and _has_non_finite(layer.value):
        layer = replace(layer, value=tuple(_spell(layer.value)))
    if layer.attrs and _has_non_finite(layer.attrs.values()):
        layer = replace(layer, attrs=_spell(layer.attrs))
    if layer.plugin and _has_non_finite(layer.plugin.fields.values()):
        layer = replace(layer, plugin=Plugin(layer.plugin.type, _spell(layer.plugin.fields)))
    return layer


def _has_non_finite(values: Any) -> bool:
    for value in values:
        kind = type(value)
        if kind is int or kind is str:
            continue
        if isinstance(value, float):
            if not math.isfinite(value):
                return True
        elif isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            if _has_non_finite(items):
                return True
    return False


def _spell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return _INFINITIES.get(value, _NAN)
    if isinstance(value, list | tuple):
        return [_spell(item) for item in value]
    if isinstance(value, dict):
        return {key: _spell(item) for key, item in value.items()}
    return value


def _unspell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_unspell, value))
    if not isinstance(value, dict):
        return value
    if value == _NAN:
        return math.nan
    return {key: _unspell(item) for key, item in value.items()}


def _with_numbers(network: Network) -> Network:
    layers = tuple(
        replace(
            layer,
            value=_unspell(layer.value),
            attrs=_unspell(layer.attrs),
            plugin=layer.plugin and Plugin(layer.plugin.type, _unspell(layer.plugin.fields)),
        )
        for layer in network.layers
    )
    return replace(
        network,
        model_config=_unspell(network.model_config),
        build_config=_unspell(network.build_config),
        layers=layers,
        generation=network.generation and _with_numbers(network.generation),
    )
