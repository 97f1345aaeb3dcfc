"""Checkpoints with true headers and no data on disk."""

import json
import math

from trtllm_lens.backends.tensorrt.checkpoint.check import needed_tensors

CODES = {"float16": "F16", "bfloat16": "BF16", "float32": "F32", "int8": "I8", "fp8": "F8_E4M3", "int32": "I32"}
CODES |= {"uint8": "U8", "int64": "I64"}
BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "int8": 1, "fp8": 1, "int32": 4, "uint8": 1, "int64": 8}


def write_raw(path, header, data_bytes=0):
    text = json.dumps(header).encode()
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + data_bytes)
    return path


def write_shard(path, tensors):
    """`tensors` maps each name to its type and shape."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        if dtype == "fp4":  # Two to a byte.
            dtype, shape = "uint8", (*shape[:-1], shape[-1] // 2)
        start, end = end, end + BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": CODES[dtype], "shape": list(shape), "data_offsets": [start, end]}
    return write_raw(path, header, end)


def write_checkpoint(folder, config, edit=None):
    """What converting for `config` would write. `edit` changes each rank's tensors in place."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config.to_dict()))
    for rank in range(config.mapping.world_size):
        tensors = needed_tensors(config.for_rank(rank))
        if edit:
            edit(tensors)
        write_shard(folder / f"rank{rank}.safetensors", tensors)
    return folder
