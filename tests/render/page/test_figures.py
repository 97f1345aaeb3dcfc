"""Every card of four kinds of model: its figures against the command's JSON, and its texts against the search."""

import contextlib
import io
import json
import random
import re
from functools import cache
from pathlib import Path

import pytest
from browser import Visit, launched, needs_browser
from definitions import DELTA_RULE, needs_transformers
from msgspec.structs import replace
from recordings import recording
from references import ROOT
from small_models import write_model

from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.graph.file import encode
from trtllm_lens.graph.modules import with_block
from trtllm_lens.printable import format_bytes, time_text
from trtllm_lens.render.page.memory import PURPOSES

pytestmark = needs_browser

SCRIPTS = [Path(__file__).with_name(name).read_text() for name in ("probe.js", "walks.js")]
WORKLOAD = ["--input_len", 100, "--output_len", 20, "--concurrency", 4]
SEARCHES = 40
HYBRID = pytest.param("hybrid", marks=needs_transformers)
KINDS = ["dense", "pipelined", "experts", HYBRID]


def run(*words):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert trtllm_lens(list(map(str, words))) in (0, 1)
    return text.getvalue()


def write_networks(kind, folder):
    """The GPU that they are judged on."""
    out = folder / kind
    if kind == "experts":
        out.mkdir()
        for rank in range(2):
            network = recording("latent-experts")
            moved = replace(network, rank=rank, generation=replace(network.generation, rank=rank))
            (out / f"rank{rank}.json").write_bytes(encode(moved))
        return "B200"
    if kind == "hybrid":
        (folder / "config.json").write_text(json.dumps(DELTA_RULE | {"num_hidden_layers": 8}))
        run("trtllm-serve", folder / "config.json", "--tp_size", 2, "--ep_size", 2, "--output_dir", out)
        return "H100"
    changes = {"pp_size": 2, "num_hidden_layers": 6} if kind == "pipelined" else {"quantization": {"quant_algo": "FP8"}}
    config = write_model(folder / f"{kind}-model", tp_size=2, **changes)
    run("build", "--model_config", config, "--dry-run", "--visualize-network", "--workers", 1, "--output_dir", out)
    return "H100"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("figures")


@pytest.fixture(scope="module")
def report(folder):
    """The JSON for a kind of model. Its page is written too."""

    @cache
    def made(kind):
        flags = [*WORKLOAD, "--gpu", write_networks(kind, folder)]
        run("view", folder / kind, "-o", folder / f"{kind}.html", *flags)
        return json.loads(run("check", folder / kind, "--json", *flags))

    return made


@pytest.fixture(scope="module")
def page(folder):
    with launched() as browser:
        yield Visit(browser.new_page(), folder, SCRIPTS)


def branches(tree):
    yield tree
    for part in tree["parts"]:
        yield from branches(part)


def trees_of(data, rank):
    """By the subject of the panel's rows. The first rank of a stage is timed for all of it."""
    first = max(step["rank"] for step in data["times"] if step["rank"] <= rank)
    times = {f"{x['step'].capitalize()} time": x["tree"] for x in data["times"] if x["rank"] == first}
    return {"Weights": next(entry["tree"] for entry in data["weights"] if rank in entry["ranks"]), **times}


def texts(branch):
    """The branch in all blocks, and in each one."""
    if "bytes" in branch:
        return format_bytes(branch["bytes"]), [format_bytes(size) for size in branch["bytes_per_block"]]
    share = "<0.1%" if branch["share"] < 0.001 else f"{branch['share']:.1%}"
    return f"~{time_text(branch['ms'])}, {share}", [f"~{time_text(ms)}" for ms in branch["ms_per_block"]]


def agrees(rows, subject, branch):
    everywhere, each = texts(branch)
    if branch["blocks"] < 2:
        return rows[subject].split(", ")[0] == everywhere.split(", ")[0]
    here = rows[f"{subject}, in this block"].split(", ")[0]
    return rows.get(f"{subject}, in all blocks") == everywhere and here in each


def amount(text):
    """A figure as it is shown, in bytes or microseconds."""
    number, unit = text.split(", ")[0].lstrip("~").split(" ") if text[-1:] in "Bs%" and text else (0, "B")
    return float(number) * {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "µs": 1, "ms": 1000}[unit]


def here(rows, subject):
    return rows.get(f"{subject}, in this block", rows.get(subject))


def missed_by_search(page, cards, chance):
    """Of some texts that the cards and their panels show, those that do not find what they are about."""
    chosen = chance.sample([text for card in cards for text in card["texts"]], SEARCHES)
    results = page.ask(f"{json.dumps([entry['text'] for entry in chosen])}.map(resultsFor)")
    return [x for x, places in zip(chosen, results, strict=True) if not (x["own"] in places if "own" in x else places)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_trees_add_up_to_the_reports_other_figures(report, kind):
    data = report(kind)
    for memory in data["memory"]:
        assert trees_of(data, memory["rank"])["Weights"]["bytes"] == memory["weights_bytes"]
    for step in data["times"]:
        assert step["tree"]["ms"] == pytest.approx(step["ms"])
        modules = {x["module"]: x for x in branches(step["tree"]) if not x["name"]}
        for row in (row for row in step["modules"] if not row["module"].startswith("(")):
            assert sum(x["ms"] for x in modules[row["module"]]["parts"] if x["name"]) == pytest.approx(row["ms"])
    for tree in (entry["tree"] for entry in (*data["weights"], *data["times"])):
        unit = "ms" if "ms" in tree else "bytes"
        for branch in (branch for branch in branches(tree) if branch["parts"]):
            assert sum(part[unit] for part in branch["parts"]) == pytest.approx(branch[unit])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_last", [False, True], ids=["first rank", "last rank and block"])
def test_each_figure_of_each_card_is_the_commands_and_its_texts_find_it(page, report, kind, is_last):
    data = report(kind)
    rank = data["memory"][-1 if is_last else 0]["rank"]
    trees, compared = trees_of(data, rank), dict.fromkeys(["Weights", "Context time", "Generation time"], 0)
    for step in ("context", "generation") if kind == "experts" else ("context",):  # Any other panel has both at once.
        page.open(kind, f"#rank={rank}&step={step}")
        if is_last:
            page.keys("[")
        cards = page.ask("walkCards()")
        assert missed_by_search(page, cards, random.Random(f"{kind} {rank} {step}")) == []
        for card in cards:
            rows, is_module = card["rows"], "module" in card["address"]
            if "tensor" not in card["address"] and not card["key"].startswith("layer "):
                assert card["trail"] == card["module"]
            for subject in (subject for subject in trees if here(rows, subject)):
                found = [x for x in branches(trees[subject]) if x["module"] == with_block(card["trail"])]
                if is_module and found:
                    assert any(agrees(rows, subject, x) for x in found[0].get("classes", {"": found[0]}).values()), card
                    if card["parts"]:
                        column = card["parts"][0].index("bytes" if subject == "Weights" else subject.split()[0].lower())
                        total = sum(amount(part[column]) for part in card["parts"][1:])
                        assert total == pytest.approx(amount(here(rows, subject)), rel=0.01), card
                elif is_module:
                    assert amount(here(rows, subject)) == 0, card
                elif "layer" in card["address"]:
                    named = [x for x in found if (x["name"] or "").startswith(card["heading"])]
                    assert any(agrees(rows, subject, branch) for branch in named), card
                compared[subject] += 1
            sizes = [line.split("  ")[1] for line in card["lines"] if line.split("  ")[0].endswith(("weights", "all"))]
            for size in sizes if here(rows, "Weights") else ():
                assert size.removesuffix(" in each block") == here(rows, "Weights"), card
    assert min(compared.values()) >= 8


@needs_transformers
def test_a_hybrids_like_blocks_fold_within_its_pattern(page, report):
    report("hybrid")
    page.open("hybrid")
    assert page.ask('all(".picker").map((picker) => picker.lastChild.textContent)') == ["× 2", "× 3"]
    blocks = 'all("#panel select option").map((option) => Number(option.textContent))'
    assert page.search("full attention")["module"] == "model.layers.3.self_attn"
    assert page.ask(blocks) == [3, 7]
    assert page.search("linear attention in block 2")["module"] == "model.layers.2.linear_attn"
    assert page.ask(blocks) == [0, 1, 2, 4, 5, 6]
    page.keys("]")
    assert page.place()["module"] == "model.layers.4.linear_attn"
    assert "Blocks that have it8" in page.search("block 5's experts")["panel"]
    assert page.search("softmax in block 4")["module"] == "model.layers.4.mlp.gate"
    assert "norm" in page.search("epsilon")["module"]
    assert page.search("block 5's attention")["module"] == "model.layers.5.linear_attn"
    assert page.search("add in layers.5")["module"] == "model.layers.5"
    assert page.search("top_k 2")["module"] == "model.layers.5.mlp.experts"


def test_a_query_is_read_as_a_person_means_it(page, report):
    report("pipelined")
    page.open("pipelined", "#rank=3")
    spellings = ("block 2's", "block2", "layer_2", "layers[2]", "the 2nd block's")
    modules = {  # A query with no block in it stays in that of the one before.
        **{f"{block} attention": "2.attention" for block in spellings},
        "add in layers.1": "1",
        "layer_idx=0": "0.attention",
        "ranks 2–3": "0.attention.dense",
        "num_kv_heads 2": "0.attention",
        "constant 1e-05": "0.input_layernorm",
        "4 heads": "0.attention",
        "2 kv heads": "0.attention",
        "constant 0.00001": "0.input_layernorm",
        "num_key_value_heads 2": "0.attention",
        "rms_norm_eps": "0.input_layernorm",
        "tp_rank = 1": "0.attention",
        "epsilon": "0.input_layernorm",
    }
    found = page.ask(f"{json.dumps(list(modules))}.map((query) => search(query).module)")
    assert dict(zip(modules, found, strict=True)) == {x: f"transformer.layers.{path}" for x, path in modules.items()}


def test_a_value_that_this_rank_lacks_is_not_taken_for_a_block(page, report):
    report("pipelined")
    page.open("pipelined", "#rank=3")
    assert page.ask('["tp_rank = 0", "num_kv_heads 1"].map(resultsFor)') == [[], []]


def test_a_transfer_leads_to_its_partner_and_gives_its_bytes(page, report):
    [size] = [
        x["bytes_per_token"] for x in report("pipelined")["memory"][1]["collectives"] if x["collective"] == "Send"
    ]
    page.open("pipelined", "#rank=3")
    page.do('all(".stage .link").find((link) => link.textContent === "Send").click();')
    page.do('await until(() => place().heading === "Send");')
    assert page.place()["address"]["rank"] == "1"
    assert f"Bytes a token{size:,} B" in page.place()["panel"]


def test_memory_names_the_rank_that_it_judges_and_keeps_its_colours(page, report):
    fullest = max(report("pipelined")["memory"], key=lambda memory: sum(part["bytes"] for part in memory["parts"]))
    colours = (
        'Object.fromEntries(all("#topic-memory .swatch").map((x) => [x.parentElement.textContent, x.style.cssText]))'
    )
    seen = []
    for rank in (0, 3):
        page.open("pipelined", f"#rank={rank}")
        total = format_bytes(sum(part["bytes"] for part in fullest["parts"]))
        assert page.ask('one("#topic-memory .answer").textContent') == f"rank {fullest['rank']}: ~{total}fits H100"
        assert page.ask('one("#panel").textContent').count("TP2 PP2 · float16, not quantized · for H100") == 1
        seen.append(page.ask(colours))
    both = seen[0] | seen[1]
    assert seen[0].items() < both.items() and len(set(both.values())) == len(both)


def test_each_part_of_the_memory_says_what_it_is_for():
    sources = (ROOT / "src").rglob("*.py")
    names = {name for path in sources for name in re.findall(r'MemoryPart\("([^"]+)"', path.read_text())}
    assert len(names) > 10 and names <= PURPOSES.keys()


def test_the_largest_activation_in_fp8_is_one_that_leaves_its_kernel(page, report):
    report("dense")
    page.open("dense")
    found = page.do('all("#topic-memory .link").find((x) => x.textContent === "Activations").click(); return place();')
    assert found["heading"] == "float16 [num_tokens, 1024]"


@pytest.mark.parametrize(
    ("kind", "step"), [("experts", "generation"), pytest.param("hybrid", "context", marks=needs_transformers)]
)
def test_the_logits_are_sized_for_the_batch_as_in_memory(page, report, kind, step):
    size = format_bytes(report(kind)["memory"][0]["logits_bytes"])
    page.open(kind, f"#step={step}")
    found = page.do('all("#topic-memory .link").find((x) => x.textContent === "Logits").click(); return place();')
    assert f"Bytes at max{size}" in found["panel"]
    assert "2048, " in found["panel"].rpartition("max[")[2]


def test_switching_the_step_twice_ends_on_the_second(page, report):
    report("experts")
    page.open("experts")
    page.do('choose("#step", "generation"); choose("#step", "context"); await pause(500);')
    assert page.ask('[one("#step").value, place().address.step ?? "context"]') == ["context", "context"]


def test_each_step_is_exported_under_a_name_of_its_own(page, report):
    report("experts")
    export = (
        'let name; HTMLAnchorElement.prototype.click = function () { name = this.download; }; one("#export").click();'
    )
    for step in ("context", "generation"):
        page.open("experts", f"#step={step}")
        assert page.do(f"{export} return name;") == f"rank0-{step}-view.svg"


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_view_shows_a_blocks_cards_in_a_small_window(page, report, kind):
    report(kind)
    page.open(kind, size=(1024, 700))
    assert page.ask('all(".card[data-module*=layers]").filter(inSight).length') >= 2
    right = "getBoundingClientRect().right"
    assert page.ask(f'one(".picker").{right} <= one("#canvas").{right}')
