import pytest
from embedded_models import TINY_LLAMA, network_of, sharded
from msgspec.structs import replace

from trtllm_lens.headless.shortcut import blocks_to_keep, carried_over, stands_for


def network(blocks, rank, **changes):
    """With plugins named as TensorRT-LLM names them, by no count over the whole network."""
    found = network_of(TINY_LLAMA | sharded(4) | {"num_hidden_layers": blocks} | changes, rank=rank)
    return replace(
        found, layers=tuple(replace(x, name=x.name.rstrip("0123456789")) if x.plugin else x for x in found.layers)
    )


@pytest.mark.parametrize("changes", [{}, {"use_parallel_embedding": True}])
def test_plugin_fields_and_constants_are_carried_from_a_few_blocks_to_all(changes):
    whole, short = network(6, 0, **changes), network(2, 0, **changes)
    assert blocks_to_keep(whole) == 2 and stands_for(short, whole)
    carried = carried_over(whole, short, network(2, 3, **changes))
    assert carried.layers == network(6, 3, **changes).layers != whole.layers


def test_a_rank_with_other_shapes_is_not_carried():
    assert carried_over(network(6, 0), network(2, 0), network(2, 3, intermediate_size=512)) is None


def test_nothing_is_carried_to_a_block_that_differs_in_the_same_field():
    whole = network(6, 0)
    last = max(index for index, layer in enumerate(whole.layers) if layer.op == "GPTAttention")
    layers = [x.with_settings({"tp_rank": 9}) if index == last else x for index, x in enumerate(whole.layers)]
    assert carried_over(replace(whole, layers=tuple(layers)), network(2, 0), network(2, 3)) is None
