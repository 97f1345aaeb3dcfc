"""A Llama small enough to build in milliseconds, and the commands run on it."""

import json
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
FIRST = "0.17.0.dev"  # The release of the reference networks, and of the tests that name no other.


def as_first_release(words):
    """The words of a command line, with that release unless they name another or a TensorRT-LLM."""
    names_one = any(str(word).replace("-", "_").startswith(("__release", "__trtllm_source")) for word in words)
    return [*words] if names_one else [*words, "--release", FIRST]


def small_llama(tp_size=1, pp_size=1, **changes):
    return {
        "architecture": "LlamaForCausalLM",
        "dtype": "float16",
        "vocab_size": 1024,
        "hidden_size": 512,
        "intermediate_size": 1024,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "hidden_act": "silu",
        "position_embedding_type": "rope_gpt_neox",
        "max_position_embeddings": 2048,
        "mapping": {"world_size": tp_size * pp_size, "tp_size": tp_size, "pp_size": pp_size},
        **changes,
    }


def write_model(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "config.json"
    path.write_text(json.dumps(small_llama(**changes)))
    return path


def run_command(name, *words, **options):
    """Run an installed command in a process of its own."""
    return subprocess.run([BIN / name, *map(str, words)], capture_output=True, text=True, timeout=120, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
