"""Small Hugging Face configs."""

import json

from trtllm_lens.backends.tensorrt.checkpoint.source import read_source
from trtllm_lens.backends.tensorrt.config.conversion import read_options
from trtllm_lens.releases import DEFAULT_RELEASE


def hf_config(architecture="LlamaForCausalLM", **changes):
    return {
        "architectures": [architecture],
        "torch_dtype": "bfloat16",
        "vocab_size": 1024,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "max_position_embeddings": 2048,
        **changes,
    }


def write_hf_model(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(hf_config(**changes)))
    return folder


def converted(source, release=DEFAULT_RELEASE, **options):
    return read_source(source, read_options(options), release=release).config


def cautions(source, release=DEFAULT_RELEASE, **options):
    read = read_source(source, read_options(options), release=release)
    return [note.message for note in read.notes if note.kind != "derived"] + read.config.warnings
