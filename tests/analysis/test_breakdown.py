import pytest
from definitions import LATENT, defined, needs_transformers
from small_models import small_llama

from trtllm_lens import check
from trtllm_lens.analysis.breakdown import weight_breakdown
from trtllm_lens.graph.facts import Facts


@pytest.mark.parametrize("gemm_plugin", ["auto", "disable"])
def test_a_tied_tables_second_copy_is_the_output_heads(gemm_plugin):
    tied, untied = (check(small_llama(tie_word_embeddings=x), gemm_plugin=gemm_plugin).ranks[0] for x in (True, False))
    assert tied.weight_tree.amount == tied.totals.weight_bytes == tied.review.memory.weights_bytes
    assert tied.totals.parameters < untied.totals.parameters
    of_tied, of_untied = ({part.module: part.amount for part in x.weight_tree.parts} for x in (tied, untied))
    assert of_tied == of_untied and of_tied["lm_head"] > 0


@needs_transformers
def test_modules_of_one_name_and_two_classes_are_counted_apart():
    weights = weight_breakdown(Facts.of(defined(LATENT | {"num_hidden_layers": 4, "first_k_dense_replace": 1})))
    dense, experts = (weights.branch_of(f"model.layers.{block}.mlp") for block in (0, 3))
    assert (dense.blocks, experts.blocks) == (1, 3)
    assert dense.amount + experts.amount == weights.branches["model.layers.*.mlp"].amount
    assert weights.branch_of("model.layers.0.self_attn").blocks == 4
