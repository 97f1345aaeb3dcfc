from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from recordings import NAMES, RECORDED, recording, with_attrs

from trtllm_lens.backends.base import Built
from trtllm_lens.builder.rank import Pictures, finish_rank
from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.render.compose import compose
from trtllm_lens.render.faults import in_generation
from trtllm_lens.render.picture import draw
from trtllm_lens.results import Finding


def cards(view, module=""):
    return [[line.text for line in node.lines] for node in view.nodes if node.layers and node.module.startswith(module)]


def test_an_fp8_block_is_eight_cards_that_say_what_they_do():
    fused = "all-reduce + residual + RMS norm + quantize"
    assert [card[0] for card in cards(compose(recording("dense-fp8")), "model.layers.1")] == [
        *("qkv_proj", "RoPE + KV cache + attention + quantize", "o_proj", fused),
        *("gate_up_proj", "SwiGLU + quantize", "down_proj", fused),
    ]


def test_a_block_that_differs_a_little_is_closed_and_says_how():
    view = compose(recording("dense-fp8"))
    assert cards(view, "model.layers.3")[0][-2:] == ["as layers.1, except for", "all_reduce: no quantize"]
    assert len(cards(compose(recording("dense-fp8"), "layers"), "model.layers.3")) == 8
    assert cards(compose(recording("windowed")), "model.block.1")[0][-1] == "attn: no window 256"


def test_a_difference_that_no_card_would_show_is_named():
    changed = with_attrs(recording("dense"), "model.layers.3.self_attn", "thop.attention", rotary_embedding_base=5.0)
    assert cards(compose(changed), "model.layers.3")[0][-1] == "self_attn: rotary_embedding_base 5.0, not 10000.0"


def test_what_only_the_first_or_last_block_does_stands_outside_the_frame():
    view = compose(recording("staged"))
    (frame,) = (box for box in view.boxes if box.repeats == 4)
    outside = [node.lines[0].text for node in view.nodes if node.box == frame.parent]
    assert {"layers.0.input_layernorm", "send"} <= set(outside)


def test_the_last_blocks_other_weight_is_named():
    last = cards(compose(recording("dense")), "model.layers.0")[-1]
    assert last[-2].startswith("[block + 1].input_layernorm.weight")
    assert last[-1] == "in the last block, model.norm.weight"


def test_the_kernels_of_a_scan_share_a_card():
    assert [card[0] for card in cards(compose(recording("hybrid")))].count("state-space scan") == 1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("detail", ["overview", "full"])
def test_every_call_is_on_a_card_or_folded_into_one(name, detail):
    for step in filter(None, (recording(name), recording(name).generation)):
        facts, view = Facts(step), compose(step, detail)
        drawn = {step.layers[index].type for node in view.nodes for index in node.layers}
        assert drawn >= {step.layers[index].type for index in facts.compute}
        assert ("aten.t" in drawn) == (detail == "full")


def test_the_picture_says_where_the_graph_changes():
    view = compose(recording("windowed"))
    assert "The graph changes above 128 tokens. Generation runs other operators." in view.header[-1]
    assert any("more than 128 tokens" in line and "trtllm.tinygemm2" in line for line in view.footer)


def test_a_stored_generation_step_gets_pictures_of_its_own(tmp_path):
    names = {}
    for name in ("dense", "latent-experts"):
        (tmp_path / name).mkdir()
        names[name] = {path.name for path in finish_rank(Built(recording(name)), Pictures(tmp_path / name)).files}
    assert names["latent-experts"] - names["dense"] == {"rank0.generation.svg", "rank0.generation.dot"}
    text = "".join(ElementTree.parse(tmp_path / "latent-experts/rank0.generation.svg").getroot().itertext())
    assert "trtllm.mla_rope_generation" in text and "Generation with more than 16 tokens" in text
    assert "mla_rope_generation" not in draw(recording("latent-experts")).text


def test_a_finding_marks_the_same_work_in_the_generation_step():
    network = recording("latent-experts")
    index = max(i for i, layer in enumerate(network.layers) if layer.type == "trtllm.fused_moe")
    (moved,) = in_generation([Finding("x", "error", "", "", layers=(index,))], network)
    assert [network.generation.layers[i].name for i in moved.layers] == [network.layers[index].name]


def test_view_draws_the_step_that_is_asked_for(tmp_path, capsys):
    file = str(RECORDED / "latent-experts")
    assert trtllm_lens(["view", file, "--step", "generation", "--tree", "-o", str(tmp_path)]) == 0
    assert "generation step" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["rank0.generation.svg"]
    assert trtllm_lens(["view", file, "--step", "generation", "-o", str(tmp_path / "page.html")]) == 0


def test_attention_that_is_handed_a_scale_quantizes_only_if_its_result_is_narrow():
    network = recording("dense-fp8")
    wide = tuple(replace(tensor, dtype="bfloat16") if tensor.dtype == "fp8" else tensor for tensor in network.tensors)
    assert "RoPE + KV cache + attention" in [card[0] for card in cards(compose(replace(network, tensors=wide)))]


def test_a_norm_that_is_fused_away_cannot_be_the_focus():
    with pytest.raises(InputError, match="runs nothing of its own"):
        compose(recording("dense"), focus="layers.2.input_layernorm")
