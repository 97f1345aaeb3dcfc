"""The manual is current: its commands run, its links lead somewhere, and its reference is what the code gives."""

import importlib.util
import re
import runpy
import shlex

import pytest
from references import ROOT

from trtllm_lens.cli.main import COMMANDS, trtllm_build, trtllm_lens
from trtllm_lens.errors import LensError

# The gallery's commands have tests of their own.
PAGES = [ROOT / "README.md", *sorted(path for path in ROOT.glob("docs/*.md") if path.stem != "gallery")]
PROGRAMS = {"trtllm-build": trtllm_build, "trtllm-lens": trtllm_lens}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Our own, each with its exit status. Those that name the user's TensorRT-LLM are left out."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        status = int(line[-1]) if re.search(r"# exits with \d$", line) else 0
        for part in line.split(" && "):
            words = shlex.split(part, comments=True)
            if words and words[0] in PROGRAMS and "--trtllm_source" not in words:
                yield words, status


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def skip_for_want_of_pytorch(message):
    if "pytorch" in message and importlib.util.find_spec("torch") is None:
        pytest.skip("needs the pytorch extra")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.stem)
def test_a_pages_commands_run_in_their_order(page, beside_examples, capsys):
    for (program, *words), status in commands(page):
        got, said = PROGRAMS[program](words), "".join(capsys.readouterr())
        if got == 2:
            skip_for_want_of_pytorch(said)
        assert got == status, f"{program} {shlex.join(words)}\n{said}"


def test_the_python_examples_run(beside_examples):
    examples = blocks(ROOT / "docs" / "python.md", "python")
    assert examples
    for code in examples:
        try:
            exec(code, {})
        except LensError as error:
            skip_for_want_of_pytorch(str(error))
            raise


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs" / "reference" / "generate.py"))["pages"]()
    assert {path: path.read_text() for path in ROOT.glob("docs/reference/*.md")} == pages, "Run its generate.py."


def test_the_manual_is_short():
    texts = [path.read_text() for path in ROOT.glob("docs/*.md")]
    assert len(texts) <= 14 and sum(len(text.split()) for text in texts) <= 20_000


def help_of(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        trtllm_lens(words)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_a_screen_and_has_two_examples(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    text = help_of(capsys, name, "--help")
    assert len(text.splitlines()) <= 50
    assert text.partition("examples:")[2].count(f"  trtllm-lens {name} ") == 2


def test_a_back_ends_flags_are_listed_on_request(capsys):
    own, build, serve = (help_of(capsys, "check", "--help", *topic) for topic in ([], ["build"], ["serve"]))
    assert "--help build" in own and "--help serve" in own and "--max_batch_size" not in own
    assert "--use_fused_mlp" in build and "--enable_chunked_prefill" not in build
    assert "--enable_chunked_prefill" in serve and "--use_fused_mlp" not in serve
