"""`--quant_algo` and `--kv_cache_quant_algo`, which ask what another export of the checkpoint would do."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from trtllm_lens.dtypes import by_word
from trtllm_lens.errors import InputError
from trtllm_lens.ops.torch.definitions import WEIGHT_FORMATS
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.quantization import LAYERS_KEY, MODELOPT_KEY, MXFP4, Quantization, algo_named

_KEPT_FORMATS = ("", MODELOPT_KEY, "fp8 in blocks of 128×128", "mxfp4")  # Every release loads these as they are.
_TYPES = by_word("float16", "bfloat16")
_STATES_QUANTIZATION = (MODELOPT_KEY, LAYERS_KEY, "dtypes", "quantization_config")
_STATES_CACHE = ("kv_cache_quant_algo", "kv_cache_scheme")


def requantized(config: dict[str, Any], asked: str, group_size: int | None, notes: list[Note]) -> dict[str, Any]:
    """The config of ModelOpt's export in that algorithm. With `none` or a 16-bit type, the unquantized model's."""
    own, dtype = Quantization.read(config), _TYPES.get(asked.lower())
    algo = "" if dtype else algo_named(asked)
    if algo and algo not in (*WEIGHT_FORMATS, MXFP4):
        raise InputError(f"--quant_algo is {algo[:40]}. Use one of: {', '.join((*WEIGHT_FORMATS, MXFP4))}, none.")
    is_the_same = own.stated.algo == algo or (own.stated.algo == MXFP4 and MXFP4 in algo)
    if is_the_same and own.format in _KEPT_FORMATS and not (group_size or dtype):
        return config
    if own.stated.algo:
        notes.append(Note("quant_algo", "derived", f"--quant_algo takes the place of the config's {own.stated.algo}."))
    plain = _without(config, _STATES_QUANTIZATION)
    if not algo:
        return plain | {"dtype": dtype, "torch_dtype": dtype} if dtype else plain
    stated = {"quant_algo": algo, "group_size": group_size, "exclude_modules": ["lm_head"]}
    return plain | {MODELOPT_KEY: {"quantization": {**stated, "kv_cache_quant_algo": own.kv_cache_algo or None}}}


def with_plain_cache(config: dict[str, Any], notes: list[Note]) -> dict[str, Any]:
    """The config of an export whose KV cache is not quantized. No option of the server does that."""
    if not (algo := Quantization.read(config).kv_cache_algo):
        return config
    message = (
        f"--kv_cache_quant_algo none takes the place of the checkpoint's {algo}. To serve it so, set "
        "kv_cache_quant_algo, or kv_cache_scheme, to null in the checkpoint's files."
    )
    notes.append(Note("kv_cache_quant_algo", "derived", message))
    return _without(config, _STATES_CACHE)


def _without(config: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Less those fields, at any depth."""
    kept = {name: value for name, value in config.items() if name not in names}
    return {name: _without(value, names) if isinstance(value, Mapping) else value for name, value in kept.items()}
