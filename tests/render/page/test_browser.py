import contextlib
import itertools
from xml.etree import ElementTree

import pytest
from browser import launched, needs_browser, visited
from msgspec.structs import replace
from references import ROOT
from sketches import Sketch, decoder

from trtllm_lens.cli.main import trtllm_build
from trtllm_lens.graph.facts import Facts
from trtllm_lens.render.overlay import Group, Mark, Overlay
from trtllm_lens.render.page.document import write_page
from trtllm_lens.render.page.parts import page_part
from trtllm_lens.results import Finding, Memory, Verdict

pytestmark = needs_browser
expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "</script><img src=x onerror=alert(1)>&\"'$title"


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    with launched(downloads_path=downloads) as started:
        yield started


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Two pipeline stages that are not alike, of two ranks each."""
    config = {"mapping": {"pp_size": 2}}
    networks = [
        replace(decoder(6 if rank < 2 else 3, rank=rank, world_size=4), model_config=config) for rank in range(4)
    ]
    faulty = next(i for i in Facts(networks[2]).compute if networks[2].layers[i].module == "model.layers.2.mlp.fc")
    findings = [Finding("odd-shard", "error", "model.layers.2.mlp.fc", "Too wide.", "Use TP 1.", (faulty,), (2, 3))]
    memory = [Memory(rank, 2048 << rank, kv_bytes_at_max=4096) for rank in range(4)]
    return write_page(
        tmp_path_factory.mktemp("page"),
        [page_part(network) for network in networks],
        Verdict(tuple(findings), tuple(memory)),
    )


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_text(title, exact=True))


def saved_svg(page, folder):
    """Firefox tells Playwright nothing of a download, so the folder is watched."""
    for _ in range(300):
        for path in folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # It is renamed once it is whole.
                if (content := path.read_bytes()).endswith(b"</svg>"):
                    return content
        page.wait_for_timeout(100)
    pytest.fail("Nothing was saved.")


def search(page, words):
    page.keyboard.press("/")
    page.keyboard.type(words)
    page.keyboard.press("Enter")


def test_the_70b_page_opens_searches_selects_and_switches_rank(browser, tmp_path):
    config = ROOT / "examples" / "llama2-70b-tp8" / "config.json"
    flags = ["--gemm_plugin", "auto", "--dry-run", "--visualize-network", "--workers", "1"]
    assert trtllm_build(["--model_config", str(config), "--output_dir", str(tmp_path), *flags]) == 0
    assert (tmp_path / "index.html").stat().st_size < 500_000
    with visited(browser, tmp_path / "index.html") as page:
        panel = page.locator("#panel")
        expect(page.locator(".picker")).to_contain_text("× 80")
        expect(page.locator("#rank optgroup")).to_have_attribute("label", "Ranks 0–7: identical")

        card(page, "input_layernorm").click()
        card(page, "mean").click()
        expect(panel).to_contain_text("[8192, 1]")

        search(page, "layers.37. GPTAttention")
        expect(page.locator(".picker")).to_contain_text("block 37")
        expect(panel.locator("tr", has_text="layer_idx").first).to_have_text("layer_idx37")

        page.get_by_role("button", name="Rank 5").click()
        expect(panel.locator("tr", has_text="tp_rank")).to_have_text("tp_rank5")

        panel.get_by_role("button", name="Gemm in layers.37.attention.qkv").click()
        expect(panel).to_contain_text("transformer.layers.37.attention.qkv.weight")
        expect(page.locator(".selected")).to_have_attribute("data-module", "transformer.layers.37.attention.qkv")


def test_the_address_reopens_the_view_and_back_undoes_a_step(browser, small):
    with visited(browser, small) as page:
        page.select_option("#rank", "1")
        page.select_option("#colour", "weights")
        page.click("#theme")
        search(page, "layers.4 sqrt")
        page.wait_for_timeout(300)
        address, picture = page.evaluate("location.hash"), page.inner_html("#canvas > svg > g")
        page.go_back()
        expect(card(page, "sqrt")).to_have_count(0)
    with visited(browser, small, address) as page:
        assert page.inner_html("#canvas > svg > g") == picture
        expect(page.locator("#rank")).to_have_value("1")
        expect(page.locator(".selected")).to_have_attribute("data-module", "model.layers.4.norm")


def test_a_nonsensical_address_opens_the_overview(browser, small):
    address = "#rank=99&layer=999999&block=77@model.layers.0&block=x&colour=constructor&at=a_b_c&open=__proto__"
    with visited(browser, small, address) as page:
        expect(page.locator("#panel h2")).to_have_text("Rank 0 of 4")
        expect(page.locator(".picker")).to_contain_text("block 0")


def test_a_selection_lights_what_feeds_it_and_what_it_feeds(browser, small):
    with visited(browser, small) as page:
        card(page, "GPTAttention").click()
        assert "up" in card(page, "qkv").get_attribute("class").split()
        assert "down" in card(page, "lm_head").get_attribute("class").split()
        page.locator(".label", has_text="[tokens, 96]").click()
        for text in ("[1, 96]", "[8, 96]", "[64, 96]", "GPTAttention in layers.0.attention"):
            expect(page.locator("#panel")).to_contain_text(text)


def test_a_finding_leads_to_its_layer_in_its_rank_and_block(browser, small):
    with visited(browser, small) as page:
        expect(page.locator(".tag")).to_have_count(0)
        page.locator("#sidebar .error").get_by_role("button").click()
        expect(page.locator(".selected")).to_have_attribute("data-module", "model.layers.2.mlp.fc")
        expect(page.locator(".selected .tag")).to_have_text("odd-shard")
        expect(page.locator("#panel")).to_contain_text("Use TP 1.")
        expect(page.locator("#sidebar tr", has_text="Weights")).to_contain_text("8 KiB")
        expect(card(page, "AllReduce")).to_contain_text("ranks 2, 3")
        page.keyboard.press("[")
        expect(page.locator(".selected .tag")).to_have_text("odd-shard, in another block")


def test_the_keyboard_walks_opens_and_closes(browser, small):
    with visited(browser, small) as page:
        for key in (*["ArrowDown"] * 4, "ArrowRight", "ArrowDown", "]"):
            page.keyboard.press(key)
        expect(page.locator("#panel h2")).to_have_text("add")
        expect(page.locator(".selected")).to_have_attribute("data-module", "model.layers.1.norm")
        page.keyboard.press("ArrowLeft")
        expect(card(page, "sqrt")).to_have_count(0)


def test_dragging_pans_and_fit_shows_everything(browser, small):
    with visited(browser, small) as page:
        before = card(page, "norm").bounding_box()
        page.mouse.move(before["x"] + 20, before["y"] + 10)
        page.mouse.down()
        page.mouse.move(before["x"] + 70, before["y"] + 310)
        page.mouse.up()
        assert card(page, "norm").bounding_box()["y"] == pytest.approx(before["y"] + 300, abs=1)
        page.click("#zoom-in")
        assert card(page, "norm").bounding_box()["width"] == pytest.approx(before["width"] * 1.25, abs=1)
        page.click("#fit")
        expect(page.locator("#canvas > svg > g")).to_be_in_viewport(ratio=1)


def test_nothing_overlaps_with_every_module_open(browser, small):
    with visited(browser, small, "#shapes=1&open=module+model.layers.0.norm") as page:
        expect(card(page, "reshape")).to_have_count(1)
        boxes = page.eval_on_selector_all(
            ".card, .label", "all => all.map(one => one.getBoundingClientRect().toJSON())"
        )
        for a, b in itertools.combinations(boxes, 2):
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )


def test_the_export_is_the_current_view_in_the_systems_theme(browser, small, downloads):
    with visited(browser, small, color_scheme="dark") as page:
        card(page, "norm").click()
        page.click("#export")
        sheet = ElementTree.fromstring(saved_svg(page, downloads))
    assert {"sqrt", "a sketch, release 1", "Decoder, rank 0 of 4"} <= set(sheet.itertext())
    assert sheet[0].get("fill") == "#12161d"


def test_an_overlay_shows_its_marks_groups_and_notes(browser, tmp_path):
    network = decoder()
    compute = Facts(network).compute
    overlay = Overlay(
        layers={compute[2]: Mark("#ff0000", "3.2 ms", fill=True)},
        groups=[Group("kernel 1", compute[:2])],
        legend=[Mark("#ff0000", "slow", fill=True)],
        notes=["Measured somewhere"],
    )
    with visited(browser, write_page(tmp_path, [page_part(network, overlay)])) as page:
        card(page, "norm").click()
        expect(page.locator(".group")).to_have_text(["kernel 1"])
        expect(card(page, "qkv").locator("rect").first).to_have_attribute("fill", "#ff0000")
        expect(page.locator("#legend")).to_contain_text("slow")
        page.keyboard.press("Escape")
        expect(page.locator("#panel")).to_contain_text("Measured somewhere")


def test_hostile_names_stay_text(browser, tmp_path):
    sketch = Sketch(HOSTILE)
    x = sketch.linear(sketch.input(HOSTILE, (HOSTILE, 1, 2, 3), 4), "__proto__.constructor")
    sketch.modules["__proto__"] = HOSTILE
    network = replace(sketch.done(sketch.plugin(HOSTILE, x, module="__proto__", **{HOSTILE: HOSTILE})), source=HOSTILE)
    findings = [Finding(HOSTILE, "note", HOSTILE, HOSTILE, HOSTILE)]
    with visited(browser, write_page(tmp_path, [page_part(network)], Verdict(tuple(findings)))) as page:
        search(page, "onerror plugin_v2")
        expect(page.locator("#panel h2")).to_have_text(HOSTILE)
        assert page.title().startswith(HOSTILE)
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_network_with_no_layers_opens(browser, tmp_path):
    with visited(browser, write_page(tmp_path, [page_part(Sketch().done())])) as page:
        expect(page.locator("#panel")).to_contain_text("0 layers")
