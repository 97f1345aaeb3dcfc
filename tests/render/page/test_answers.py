"""The sidebar's answers, on networks of TensorRT, PyTorch and ONNX, held against what the commands print."""

import contextlib
import io
import json
import re

import pytest
from browser import launched, needs_browser, visited
from msgspec.structs import replace
from onnx_models import encoder, saved
from recordings import RECORDED, recording
from sketches import Sketch, decoder
from small_models import write_model

from trtllm_lens import Graph
from trtllm_lens.cli.main import trtllm_build, trtllm_lens
from trtllm_lens.graph.facts import Facts
from trtllm_lens.printable import format_bytes
from trtllm_lens.render.page.document import write_page
from trtllm_lens.render.page.parts import page_part
from trtllm_lens.rtx_compile.found import Kernel, Kernels
from trtllm_lens.rtx_compile.overlay import with_kernels
from trtllm_lens.rtx_compile.target import Target

pytestmark = needs_browser
expect = pytest.importorskip("playwright.sync_api").expect

WORKLOAD = ["--gpu", "B200", "--input_len", "100", "--output_len", "20", "--concurrency", "4"]
SORTS = ("tensorrt", "pytorch", "onnx")


def printed(command, *words):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        command(list(map(str, words)))
    return text.getvalue()


def built(folder, *flags, **changes):
    config = write_model(folder / "model", **changes)
    words = ["--model_config", config, "--dry-run", "--visualize-network", "--workers", 1, "--output_dir", folder]
    printed(trtllm_build, *words, *flags)
    return folder / "index.html"


@pytest.fixture(scope="module")
def browser():
    with launched() as started:
        yield started


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """For each sort of network, what the commands take, and its page with a workload."""
    folder = tmp_path_factory.mktemp("answers")
    fp8 = {"quantization": {"quant_algo": "FP8"}, "tp_size": 2}
    found = {"tensorrt": (folder / "built", built(folder / "built", *WORKLOAD[2:], "--gpu", "H100", **fp8))}
    for sort, source in (("pytorch", RECORDED / "dense-fp8" / "rank0.json.gz"), ("onnx", saved(encoder(), folder))):
        printed(trtllm_lens, "view", source, "-o", folder / f"{sort}.html", *WORKLOAD)
        found[sort] = source, folder / f"{sort}.html"
    return found


@pytest.fixture(scope="module")
def pages(browser, sources):
    with contextlib.ExitStack() as stack:
        opened = {sort: stack.enter_context(visited(browser, path)) for sort, (_, path) in sources.items()}
        yield {sort: unfolded(page) for sort, page in opened.items()}


def unfolded(page):
    page.eval_on_selector_all("#sidebar details", "all => all.forEach(one => { one.open = true; })")
    return page


def follow(scope, name):
    scope.get_by_role("button", name=name, exact=True).first.dispatch_event("click")


def selected_module(page):
    return page.locator(".selected").get_attribute("data-module")


def legend(page, colouring):
    page.select_option("#colour", colouring)
    return page.locator("#legend").inner_text().split("\n")


@pytest.mark.parametrize(
    "sort, subject", [("tensorrt", "TensorRT back end"), ("pytorch", "PyTorch back end"), ("onnx", "ONNX model")]
)
def test_the_page_says_what_it_shows(pages, sort, subject):
    expect(pages[sort].locator("#subject b")).to_have_text(subject)
    topics = pages[sort].locator(".topic h3").all_text_contents()
    assert topics == ["Findings", *["Ranks"] * (sort != "onnx"), "Fusions", "Memory", "Time"]


@pytest.mark.parametrize("sort", SORTS)
def test_each_fusion_has_the_commands_state_reason_and_flags(pages, sources, sort):
    said = printed(trtllm_lens, "fusions", sources[sort][0], "--json", "--no_verify")
    fusions = json.loads(said[said.index("{") :])["networks"][0]["fusions"]
    rows = dict(pages[sort].eval_on_selector_all(".row", "all => all.map(one => [one.id, one.textContent])"))
    assert len(rows) == len(fusions) > 5
    for fusion in fusions:
        text = rows[f"fusion-{fusion['name']}"]
        assert (f"× {fusion['count']}" in text) == bool(fusion["count"] and not fusion["missed"])
        assert (fusion["reason"] or "") in text
        assert " ".join((fusion["suggestion"] or {}).get("flags", [])) in text


def test_a_missing_fusion_gives_the_commands_gain_and_leads_to_its_layers(pages, sources):
    page, said = (
        pages["tensorrt"],
        printed(trtllm_lens, "fusions", sources["tensorrt"][0], *WORKLOAD[2:], "--gpu", "H100"),
    )
    row = page.locator("#fusion-reduce_fusion")
    gain = row.locator("p", has_text="Gain:").inner_text().removeprefix("Gain: ")
    assert "less time a request" in gain and gain in " ".join(said.split())
    assert row.locator("code").last.evaluate("flag => [flag.textContent, flag.getClientRects().length]") == [
        "--reduce_fusion enable",
        1,
    ]
    follow(row, "layers.{0-3}.mlp.proj")
    expect(page.locator("#panel h2")).to_have_text("AllReduce")
    expect(page.locator("#panel")).to_contain_text("Not fused: all-reduce+norm")


def test_a_link_stays_in_the_block_that_is_shown(pages):
    page = pages["pytorch"]
    follow(page.locator("#topic-memory"), "mlp.down_proj")
    page.keyboard.press("]")
    block = selected_module(page).removesuffix("mlp.down_proj")
    page.locator("#fusion-qkv .link").first.dispatch_event("click")
    assert selected_module(page) == f"{block}self_attn.qkv_proj"


@pytest.mark.parametrize("sort, narrow", [("tensorrt", "fp8"), ("pytorch", "fp8"), ("onnx", "float32")])
def test_a_product_is_coloured_by_its_own_types_and_not_its_results(pages, sort, narrow):
    assert narrow in legend(pages[sort], "dtype")
    assert narrow in legend(pages[sort], "stored")


@pytest.mark.parametrize("sort", SORTS)
def test_memory_and_time_read_as_in_the_terminal(pages, sources, sort):
    page, gpu = pages[sort], "H100" if sort == "tensorrt" else "B200"
    source = [sources[sort][0], *WORKLOAD[2:], "--gpu", gpu]
    said = printed(trtllm_lens, "view", *source, "--tree") if sort == "onnx" else printed(trtllm_lens, "check", *source)
    weights = page.locator("#topic-memory tr", has_text="Weights").locator("td").inner_text()
    assert f" {weights} " in said
    assert f"about {page.locator('#topic-time b').first.inner_text().removeprefix('~')}." in said
    hottest = "under 1%" if sort == "onnx" else "or more"  # So small a model's step is nearly all the host's.
    assert f"{hottest} of the context step (estimate)" in legend(page, "time")[0]
    if sort != "onnx":
        fit = page.locator(".fit").first.inner_text()
        total = page.locator("#topic-memory tr", has_text="Total").locator("td").inner_text()
        assert fit in said and f"about {total.removeprefix('~')} of" in fit


@pytest.mark.parametrize(
    "sort, largest", [("tensorrt", "mlp.fused_fc"), ("pytorch", "self_attn.qkv_proj"), ("onnx", "fc")]
)
def test_the_weights_add_up_by_module_and_lead_to_the_largest(pages, sort, largest):
    page = pages[sort]
    rows = page.locator("#topic-memory .share")
    outermost = page.locator("#topic-memory > .share > .soft, #topic-memory > .branch > summary .soft")
    assert sum(float(text.strip("<%")) for text in outermost.all_inner_texts()) == pytest.approx(100, abs=1)
    assert rows.locator(".link").count() == rows.count()
    follow(page.locator("#topic-memory"), "Weights")
    assert selected_module(page).endswith(largest)


@pytest.mark.parametrize("sort", SORTS)
def test_the_generation_step_has_times_of_its_own(pages, sort):
    page = pages[sort]
    legend(page, "time")
    page.select_option("#step", "generation")
    expect(page.locator("#legend")).to_contain_text("of the generation step (estimate)")
    expect(page.locator("#topic-time")).to_contain_text("A generation step for 4 users")
    page.select_option("#step", "context")
    expect(page.locator("#legend")).to_contain_text("of the context step (estimate)")
    unfolded(page)


def test_a_fusion_is_found_by_its_flag(pages):
    page = pages["tensorrt"]
    page.locator("#topic-fusions > summary").click()
    page.fill("#search", "reduce_fusion")
    page.keyboard.press("Enter")
    expect(page.locator("#fusion-reduce_fusion code").first).to_be_in_viewport()
    expect(page.locator("#panel h2")).to_have_text("AllReduce")


def test_a_closed_run_says_that_its_size_is_one_blocks(pages):
    page = pages["tensorrt"]
    page.evaluate('location.hash = "close=module+transformer.layers.0&module=transformer.layers.0"')
    expect(page.locator(".selected")).to_contain_text("in each block")
    expect(page.locator("#panel")).to_contain_text("Weights, in all blocks")


@pytest.mark.parametrize("sort", SORTS[:2])
def test_the_activations_lead_into_a_block_and_the_logits_out_of_it(pages, sort):
    page = pages[sort]
    follow(page.locator("#topic-memory"), "Activations")
    expect(page.locator("#panel")).to_contain_text(re.compile(r"Producer.* in layers\.\d"))
    follow(page.locator("#topic-memory"), "Logits")
    expect(page.locator("#panel h2")).to_contain_text("float32")


def test_a_modules_sum_rounds_as_the_terminal_does(browser, tmp_path):
    sketch = Sketch()
    x = sketch.linear(sketch.linear(sketch.input("x", 1, 16), "part.a", 26), "part.b", 16)
    assert format_bytes(2 * 2 * 16 * 26) == "1.62 KiB"
    with visited(browser, write_page(tmp_path, [page_part(sketch.done(x))]), "#module=part") as page:
        expect(page.locator("#panel tr", has_text="Weights")).to_contain_text("1.62 KiB")
        expect(page.locator("#topic-time")).to_contain_text("--input_len")
        expect(page.locator("#colour option[value=time]")).to_have_js_property("disabled", True)


def test_faults_mark_only_their_own_layers_on_every_stage(browser, tmp_path):
    awq = {"quant_algo": "W4A16_AWQ", "group_size": 128}
    path = built(
        tmp_path,
        "--release",
        "0.17.0.dev",
        tp_size=2,
        pp_size=2,
        num_hidden_layers=5,
        intermediate_size=1152,
        quantization=awq,
    )
    with visited(browser, path) as page:
        expect(page.locator("#topic-findings > summary")).to_contain_text("2 errors")
        expect(page.locator(".stage b").last.locator("..")).to_have_text("Stage 1 · blocks 2–3, named 0–1")
        expect(page.locator(".sends")).to_have_text("↓ 0–1 to 2–3")
        assert "int4" in legend(page, "stored") and "int4" not in legend(page, "dtype")
        for rank, transfer in ((0, "Send"), (3, "Recv")):
            page.click(f"#rank-{rank}")
            expect(page.locator(f"#rank-{rank}")).to_have_attribute("aria-pressed", "true")
            follow(page.locator("#topic-findings"), "layers.*.mlp.proj")
            expect(page.locator("#panel h2")).to_contain_text("Matmul")
            expect(page.locator("#panel .error b")).to_have_text("Fix:")
            expect(page.locator(".card .tag")).to_have_text(["quantized-shard"])
            follow(unfolded(page).locator("#topic-memory"), f"1 × {transfer}")
            expect(page.locator("#panel h2")).to_have_text(transfer)


def test_a_recording_shows_its_experts_attention_dp_and_findings(browser, tmp_path):
    network = recording("windowed")
    given = network.build_config["given"] | {"enable_attention_dp": True}
    graph = Graph(replace(network, rank=1, build_config=network.build_config | {"given": given}))
    experts = network.model_config["num_local_experts"]
    with visited(browser, graph.save(tmp_path / "index.html")) as page:
        expect(page.locator("#topic-ranks")).to_contain_text(
            f"EP 2: rank 1 holds experts {experts // 2}–{experts - 1}."
        )
        expect(page.locator("#topic-ranks")).to_contain_text("Attention DP 2")
        unfolded(page).locator(".note", has_text="window-unused").get_by_role("button").click()
        expect(page.locator(".selected .tag")).to_have_text("window-unused")
        expect(page.locator("#panel")).to_contain_text("thop.attention")


def test_a_kernel_that_spans_blocks_has_its_name_and_links_its_parts(browser, tmp_path):
    network = decoder()
    compute = Facts(network).compute
    step = len(compute) // 4
    kernels = tuple(Kernel("AddAddSqrt", "", tuple(compute[k * step - 1 : k * step + 2])) for k in (1, 2, 3))
    blocks = {index: str(position // step) for position, index in enumerate(compute)}
    found = Kernels(Target(89), "1", kernels, (), (), (), (), blocks, False)
    with visited(browser, write_page(tmp_path, [page_part(network, with_kernels(network, found))])) as page:
        expect(unfolded(page).locator("#topic-kernels .kernel")).to_have_text(
            ["AddAddSqrtkernel 1 · 3 times · layers.*, layers.*.norm"]
        )
        page.fill("#search", "AddAddSqrt")
        page.keyboard.press("Enter")
        expect(page.locator("#panel .kernel")).to_contain_text("One kernel in 2 parts · 3 layers")
        follow(page.locator("#panel .kernel"), "sqrt in layers.1.norm")
        assert selected_module(page) == "model.layers.1.norm"
