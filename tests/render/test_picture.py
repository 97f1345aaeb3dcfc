import itertools
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from references import ROOT, SHARED, SHARED_CASES, needs_shared
from sketches import Sketch, decoder

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.file import read_network
from trtllm_lens.render import DETAILS, layout, theme
from trtllm_lens.render.graphviz_call import run_dot
from trtllm_lens.render.kinds import Kind
from trtllm_lens.render.picture import draw

HOSTILE = "a\"<b>&amp;'\\N\n\x1b]]></script>\\"


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_a_picture_names_its_source_and_rank():
    picture = draw(decoder(rank=1))
    for form in (picture.svg, picture.dot, picture.text):
        assert "a sketch, release 1" in form
        assert "rank 1 of 2" in form
        assert "× 4" in form


def test_ranks_share_a_layout_and_keep_their_own_fields():
    layout.solve.cache_clear()
    pictures = [draw(decoder(rank=rank, world_size=4)).svg for rank in (0, 3)]
    assert layout.solve.cache_info().misses == 1
    assert "ranks 0, 1" in pictures[0]
    assert "ranks 2, 3" in pictures[1]


def test_another_process_with_no_fonts_and_no_dot_draws_the_same_bytes_in_silence(tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    environment = os.environ | {"PATH": "", "FONTCONFIG_FILE": str(tmp_path / "fonts.conf"), "PYTHONHASHSEED": "7"}
    code = (
        "import sys, sketches; from trtllm_lens.render.picture import draw;"
        "sys.stdout.buffer.write(draw(sketches.decoder(rank=1)).svg.encode());"
        "assert not any(name.startswith('tensorrt') for name in sys.modules)"
    )
    environment["PYTHONPATH"] = str(ROOT / "src")
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests", env=environment, capture_output=True)
    assert draw(decoder(rank=0)).svg
    assert (done.stderr, done.stdout.decode()) == (b"", draw(decoder(rank=1)).svg)


@pytest.mark.parametrize("detail", DETAILS)
def test_hostile_names_stay_text(detail, capfd):
    sketch = Sketch(HOSTILE)
    x = sketch.linear(sketch.input(HOSTILE, (HOSTILE, 1, 2, 3), 4), f"{HOSTILE}.fc")
    sketch.modules[HOSTILE] = HOSTILE
    network = sketch.done(sketch.plugin(HOSTILE, x, module=HOSTILE, **{HOSTILE: HOSTILE}))
    picture = draw(replace(network, source=HOSTILE), detail)
    shown = HOSTILE.replace("\n", "\\n").replace("\x1b", "\\x1b")
    assert texts(picture.svg).count(shown) >= 4
    assert capfd.readouterr().err == ""
    assert texts(run_dot(picture.dot, "svg")).count(shown) >= 4
    assert "\x1b" not in picture.text


def test_networks_with_nothing_to_compute_are_drawn():
    sketch = Sketch()
    x = sketch.input("x", 4)
    assert "Inputs that nothing reads: x." in texts(draw(sketch.done()).svg)
    assert "float16 [4] from input x" in texts(draw(sketch.done(x)).svg)
    assert "identity" in texts(draw(sketch.done(sketch.add("IDENTITY", x))).svg)


def test_the_main_kinds_differ_in_greyscale():
    def lightness(kind):
        red, green, blue = bytes.fromhex(theme.LOOKS[kind].fill[1:])
        return 0.299 * red + 0.587 * green + 0.114 * blue

    kinds = (Kind.GEMM, Kind.ATTENTION, Kind.NORM, Kind.COMMUNICATION, Kind.ELEMENTWISE)
    for a, b in itertools.combinations(kinds, 2):
        assert abs(lightness(a) - lightness(b)) > 20 or theme.LOOKS[a].outline != theme.LOOKS[b].outline


@needs_shared
def test_the_70b_overview_fits_on_a_page():
    picture = draw(read_network(SHARED / "llama2-70b-tp8/rank0.json.gz"))
    page = ElementTree.fromstring(picture.svg)
    assert len(picture.view.nodes) <= 60
    assert int(page.get("width")) <= 1600
    assert int(page.get("height")) <= 3000
    assert {"× 80", "fused: Q + K + V", "fused: gate + up"} <= set(texts(picture.svg))


@needs_shared
@pytest.mark.parametrize("case", SHARED_CASES)
def test_every_reference_is_drawn_whole_with_known_sizes_and_no_overlap(case, capfd):
    facts = Facts(read_network(max((SHARED / case).glob("rank*.json.gz"))))
    for detail in DETAILS:
        view = draw(facts, detail).view
        assert not any("Too large" in line for line in view.footer)
        assert not any("?" in edge.label for edge in view.edges)
        placed = layout.lay_out(view).rects
        assert all(placed[edge.source].y < placed[edge.target].y for edge in view.edges)
        rects = sorted((placed[node.id] for node in view.nodes), key=lambda rect: rect.y)
        for a, b in itertools.combinations(rects, 2):
            assert a.y + a.height <= b.y or a.x + a.width <= b.x or b.x + b.width <= a.x
    assert capfd.readouterr().err == ""
