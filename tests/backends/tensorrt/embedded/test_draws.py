"""Properties that hold for every family, parallelism, quantization and flag."""

import re
from collections import Counter

import pytest
from embedded_models import definition_of, network_of, sharded
from model_draws import draw

from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.totals import distinct

ON_EVERY_RANK = re.compile(r".*(norm|ln_f)\.\w+|.*(router|shared_expert_gate)\.weight|.*(dense|proj)\.bias")


def outcome(seed, awkward, release=None):
    config, build, rank = draw(seed, awkward, later=release is not None)
    try:
        definition_of(config, build, rank, release).validate()
    except InputError as error:
        assert "--trtllm_source" in str(error), seed
        return "refused"
    except BuildError as error:
        assert error.fix and error.code != "tensorrt-rejects", (seed, str(error))
        return "fails"
    return "built"


@pytest.mark.parametrize("awkward", [False, True])
def test_each_draw_is_accepted_by_tensorrt_or_refused_by_name(awkward):
    outcomes = Counter(outcome(seed, awkward) for seed in range(250))
    assert outcomes["built"] > 150
    assert outcomes["refused"] and outcomes["fails"]


def test_each_draw_of_the_last_network_is_accepted_by_tensorrt_or_refused_by_name():
    outcomes = Counter(outcome(seed, seed % 2 == 1, "1.3.0rc3") for seed in range(120))
    assert outcomes["built"] > 55
    assert outcomes["fails"]


def held(config, build, rank):
    """The elements of each weight and bias, as the model's author counts them: unpacked, and without scales."""
    weights = distinct(Facts.of(network_of(config, build, rank)).weights.values())
    return {weight.name: weight.parameters for weight in weights if weight.name.endswith((".weight", ".bias"))}


def copies(config, name):
    """How many ranks of a stage hold the same elements."""
    mapping = config["mapping"]
    if "moe" in config and re.fullmatch(r".*\.mlp\.proj\.bias", name):
        return mapping["moe_tp_size"]
    is_split_table = config.get("use_parallel_embedding")
    if config["architecture"].startswith("Gemma"):
        is_split_table = True
    is_whole = ON_EVERY_RANK.fullmatch(name) or ("embedding" in name and not is_split_table)
    return mapping["tp_size"] if is_whole else 1


def surplus(config, name, count):
    """The elements in one rank's tensor that are padding, or that repeat another rank's KV head."""
    ranks, heads, kv_heads = config["mapping"]["tp_size"], config["num_attention_heads"], config["num_key_value_heads"]
    if ".qkv." in name and kv_heads < ranks:
        return count * 2 * (ranks - kv_heads) / (heads + 2 * ranks)
    rows = count // config["hidden_size"]
    is_split_by_rows = copies(config, name) == 1 and not config.get("embedding_sharding_dim")
    if name == "lm_head.weight" or ("vocab_embedding" in name and is_split_by_rows):
        return (rows - config["vocab_size"] / ranks) * config["hidden_size"]
    return 0


def test_the_shards_add_up_to_the_whole_model():
    checked = 0
    for seed in range(150):
        config, build, _ = draw(seed)
        config |= {"tie_word_embeddings": False, "dtype": "float16"}  # Packed weights assume a 16-bit type.
        try:
            shards = [held(config, build, rank) for rank in range(config["mapping"]["world_size"])]
        except (BuildError, InputError):
            continue
        total = sum(
            (count - surplus(config, name, count)) / copies(config, name)
            for shard in shards
            for name, count in shard.items()
        )
        whole = held(config | sharded() | {"quantization": None}, {}, 0)
        assert round(total) == sum(whole.values()), seed
        checked += 1
    assert checked > 90
