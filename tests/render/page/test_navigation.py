"""Searching and getting around, on a page of each sort of network."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest
from browser import Visit, launched, needs_browser
from onnx_models import encoder, saved
from recordings import RECORDED
from references import ROOT
from sketches import Sketch

from trtllm_lens import Graph
from trtllm_lens.cli.main import trtllm_build, trtllm_lens

pytestmark = needs_browser

PROBE = Path(__file__).with_name("probe.js").read_text()
WORKLOAD = ["--gpu", "H100", "--input_len", "100", "--output_len", "20", "--concurrency", "4"]


class Sort(NamedTuple):
    """`word` finds a layer that each block has, in `module`, and `weight` a weight of block 2."""

    name: str
    blocks: int
    word: str
    module: str
    weight: str


SORTS = [
    Sort("tensorrt", 12, "GPTAttention", "transformer.layers.{}.attention", "layers.2.mlp.proj.weight"),
    Sort("pytorch", 4, "thop.attention", "model.layers.{}.self_attn", "layers.2.mlp.down_proj.weight"),
    Sort("onnx", 12, "softmax", "encoder.layer.{}", "onnx::MatMul_104"),
]
every_sort = pytest.mark.parametrize("sort", SORTS, ids=lambda sort: sort.name)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    config = json.loads((ROOT / "examples" / "llama2-70b-tp8" / "config.json").read_text())
    config |= {"num_hidden_layers": 24, "mapping": {"world_size": 4, "tp_size": 2, "pp_size": 2}}
    (folder / "config.json").write_text(json.dumps(config))
    flags = ["--gemm_plugin", "auto", "--dry-run", "--visualize-network", "--workers", "1"]
    assert (
        trtllm_build(["--model_config", str(folder / "config.json"), "--output_dir", str(folder / "out"), *flags]) == 0
    )
    sources = {
        "tensorrt": [folder / "out", *WORKLOAD],
        "pytorch": [RECORDED / "dense"],
        "steps": [RECORDED / "latent-experts"],
        "windowed": [RECORDED / "windowed"],
        "onnx": [saved(encoder(12), folder)],
    }
    for name, words in sources.items():
        assert trtllm_lens(["view", *map(str, words), "-o", str(folder / f"{name}.html")]) == 0
    return folder


@pytest.fixture(scope="module")
def tab():
    with launched() as browser:
        yield browser.new_page()


@pytest.fixture
def page(tab, pages):
    return Visit(tab, pages, [PROBE])


@every_sort
def test_every_link_and_every_block_number_leads_where_it_says(page, sort):
    page.open(sort.name)
    queries = [f"{number} {sort.word}" for number in range(sort.blocks)] + [f"block {n}" for n in range(sort.blocks)]
    for index, found in enumerate(page.ask(f"{json.dumps(queries)}.map(search)")):
        number = index % sort.blocks
        assert (found["block"], found["isInSight"]) == (number, True), queries[index]
        assert found["module"] == sort.module.format(number)[: None if index < sort.blocks else len(found["module"])]
    page.search(f"2 {sort.word}")
    walk = page.ask("walkLinks()")
    assert walk["problems"] == []
    assert walk["followed"] >= 20


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "tensorrt",
            {
                "residual add": "residual add",
                "silu": "SiLU",
                "RoPE": "RoPE",
                "all-reduce": "AllReduce",
                "layer_idx": "GPTAttention",
                "layers.1 gptattention": "GPTAttention",
                "reduce_fusion": "AllReduce",
            },
        ),
        ("pytorch", {"residual add": "residual", "swiglu": "SwiGLU", "RoPE": "RoPE", "AllReduce": "all-reduce"}),
        ("onnx", {"residual add": "residual add", "7b": "float32", "MatMul_104": "onnx::MatMul_104"}),
    ],
)
def test_a_search_finds_what_the_page_shows(page, name, expected):
    page.open(name)
    for words, shown in expected.items():
        found = page.search(words)
        assert found["isInSight"] and shown in " ".join(found["text"]), words
    assert page.search("999 softmax")["results"] == page.search("block 999")["results"] == []


def test_a_later_stage_finds_a_block_by_its_number_in_the_model(page):
    page.open("tensorrt", "#rank=2")
    assert "It is block 19 of the model" in page.search("19 GPTAttention")["panel"]


@every_sort
def test_a_search_with_no_number_and_a_step_keep_the_place(page, sort):
    page.open(sort.name)
    page.search("block 3")
    assert page.search(sort.word)["module"] == sort.module.format(3)

    weight = page.search(sort.weight)
    page.keys("[")
    earlier = page.place()
    assert (earlier["heading"], earlier["block"]) == (weight["heading"], 1)
    assert sort.weight in weight["panel"] and sort.weight not in earlier["panel"]

    page.search(f"2 {sort.word}")
    page.keys("ArrowDown")
    result = page.place()
    page.keys("[")
    moved = page.place()
    assert moved["address"]["tensor"] != result["address"]["tensor"]
    assert (moved["heading"], moved["box"]) == (result["heading"], result["box"])


@every_sort
def test_shape_arithmetic_leaves_the_selection_where_it_is(page, sort):
    page.open(sort.name)
    before = page.search(f"2 {sort.word}")
    for _ in range(2):
        after = page.do('one("#shapes").click(); return place();')
        assert (after["heading"], after["module"]) == (before["heading"], before["module"])
        assert after["box"]["y"] == pytest.approx(before["box"]["y"], abs=1)


def test_hiding_the_selected_layer_moves_the_panel_with_the_canvas(page):
    page.open("tensorrt")
    assert page.search("2 input_layernorm reshape")["address"]["shapes"]
    after = page.do('one("#shapes").click(); return place();')
    assert after["heading"] in after["text"][0] and after["block"] == 2


def test_a_label_past_a_hidden_reshape_has_both_shapes_and_axes_are_numbers(page):
    sketch = Sketch()
    x = sketch.add("SHUFFLE", sketch.linear(sketch.input("x", 2, 4), "fc", 12), shape=[2, 3, 4])
    (page.folder / "reshaped.html").write_text(Graph(sketch.done(sketch.add("SOFTMAX", x, axes=0b100))).to_html())
    page.open("reshaped")
    assert {"float16 [2, 12]", "read as [2, 3, 4]"} <= set(page.ask('all(".label").map((label) => label.textContent)'))
    assert page.ask("walkLinks()")["problems"] == []
    assert "axes[2]" in page.search("softmax")["panel"]


def test_the_generation_step_keeps_the_block_and_is_in_the_address(page):
    page.open("steps")
    context = page.search("3 o_proj")
    cards = 'all(".card").map((card) => card.textContent)'
    before = page.ask(cards)
    page.do('choose("#step", "generation"); await until(() => place().address.step);')
    generation, after = page.place(), page.ask(cards)
    assert generation["module"] == context["module"] and generation["isInSight"]
    assert after != before
    page.open("steps", page.ask("location.hash"))
    assert page.ask(cards) == after
    page.open("onnx", "#step=generation&card=root")
    assert page.ask('one("#step").offsetParent') is None


def test_alternating_blocks_bear_the_numbers_of_those_that_are_shown(page):
    page.open("windowed")
    found = page.search("block 3")
    assert (found["block"], found["module"], found["text"][0]) == (2, "model.block.3", "3")


def test_a_click_is_one_step_back_and_a_key_that_changes_nothing_is_none(page):
    page.open("tensorrt")
    start = page.search("5 GPTAttention")
    page.do('all(".stage").at(-1).querySelector(".link").click(); await until(() => place().address.rank === "2");')
    page.keys("Escape", "Escape", "Escape")
    back = "const from = location.hash; history.back(); await until(() => location.hash !== from); await pause(50);"
    page.do(back)
    page.do(back)
    assert page.place()["address"] == start["address"]


@every_sort
def test_a_small_window_can_be_read_and_never_goes_blank(page, sort):
    page.open(sort.name)
    found = page.search(f"2 {sort.word}")
    page.do('one("#canvas").dispatchEvent(new WheelEvent("wheel", { deltaY: 0.1 })); await pause(200);')
    address = page.ask("location.hash").split("&at=")[0]
    page.open(sort.name, f"{address}&at=5000_-5000_2", (1024, 700))
    assert page.place()["isInSight"] and page.place()["module"] == found["module"]

    page.open(sort.name, size=(1024, 700))
    width = 'one("#canvas").clientWidth'
    assert page.ask(width) >= 700
    assert page.ask('11 * one("#canvas > svg > g").getCTM().a') >= 8.7
    assert page.ask('one("#fit").getBoundingClientRect().bottom <= one("#canvas").getBoundingClientRect().top')
    for x, y in ((0, 1e5), (1e5, 0), (-1e5, -300), (0, -1e5), (1e5, 400)):
        wheel = f'one("#canvas").dispatchEvent(new WheelEvent("wheel", {{ deltaX: {x}, deltaY: {y} }}));'
        assert page.do(f'{wheel} return all(".card, .label").some(inSight);')
    assert page.do(f'one("#fold-panel").click(); return {width};') == 1024


@every_sort
def test_the_keyboard_follows_a_link_and_types_a_block(page, sort):
    page.open(sort.name)
    before = page.search(f"0 {sort.word}")
    page.do('one("#panel select").focus();')
    page.keys(*str(sort.blocks - 1))
    assert page.place()["module"] == sort.module.format(sort.blocks - 1)
    page.do('one("#panel .entry .link").focus();')
    page.keys("Enter")
    assert page.place()["heading"] != before["heading"]
    assert page.ask('one("#panel").contains(document.activeElement)')


@every_sort
def test_a_second_click_on_the_same_spot_undoes_the_first(page, sort):
    page.open(sort.name)
    page.search("block 2")
    count = 'all(".card").length'
    for across, down in ((0.42, 0.9), (0.08, 0.3), (0.4, 0.3)):
        box, before = page.place()["box"], page.ask(count)
        spot = box["x"] + across * box["width"], box["y"] + down * box["height"]
        for is_undone in (False, True, False):
            page.tab.mouse.click(*spot)
            assert (page.ask(count) == before) is is_undone
