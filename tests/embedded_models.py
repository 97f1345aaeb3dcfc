"""Small models, built with the embedded front end."""

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.backends.tensorrt.config.resolve import resolve
from trtllm_lens.backends.tensorrt.embedded import define, model_class
from trtllm_lens.releases import release_of
from trtllm_lens.trt.walk import walk

TINY_LLAMA = {
    "architecture": "LlamaForCausalLM",
    "dtype": "float16",
    "vocab_size": 1000,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "hidden_act": "silu",
    "position_embedding_type": "rope_gpt_neox",
    "max_position_embeddings": 512,
}


def sharded(tp_size=1, pp_size=1, cp_size=1):
    sizes = {"tp_size": tp_size, "pp_size": pp_size, "cp_size": cp_size}
    return {"mapping": {"world_size": tp_size * pp_size * cp_size, **sizes}}


def config_of(config, release=None):
    return PretrainedConfig.from_fields(ConfigFields(config, "config", release=release_of(release)))


def definition_of(config, build=None, rank=0, release=None):
    """`config` and `build` are the JSON objects of a checkpoint config and of a build config."""
    model_config = config_of(config, release).for_rank(rank)
    build_config = resolve(model_config, BuildConfig.from_dict(build or {})).build_config
    return define(model_class(model_config.architecture)(model_config), build_config)


def network_of(config, build=None, rank=0, release=None):
    definition = definition_of(config, build, rank, release)
    return walk(definition.network, definition.side_table)
