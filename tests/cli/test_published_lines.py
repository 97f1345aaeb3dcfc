"""The published command lines. With `TRTLLM_SOURCE` at the release of one, its own code judges it too."""

import json
import os

import pytest
from published_lines import LINES, MODELS, SIZES
from small_models import small_llama

from trtllm_lens.cli.main import trtllm_lens
from trtllm_lens.headless.installation import from_source

each_line = pytest.mark.parametrize(
    ("release", "model", "flags", "refusal"),
    [line[1:] for line in LINES],
    ids=[f"{number}-{line[0]}" for number, line in enumerate(LINES)],
)


def checked(folder, capsys, model, flags, *more):
    (folder / "config.json").write_text(json.dumps(small_llama(**SIZES | MODELS[model])))
    words = flags.split()
    status = trtllm_lens(["check", "--model_config", str(folder / "config.json"), "--workers", "1", *words, *more])
    return status, "".join(capsys.readouterr())


@each_line
def test_a_published_line_runs_or_is_refused_as_by_its_release(tmp_path, capsys, release, model, flags, refusal):
    status, text = checked(tmp_path, capsys, model, flags, "--release", release)
    assert (status != 0) == bool(refusal), text
    assert (refusal or f"following TensorRT-LLM {release}") in text


@each_line
def test_the_releases_own_code_judges_a_line_alike(tmp_path, capsys, release, model, flags, refusal):
    source = os.environ.get("TRTLLM_SOURCE")
    if not source or from_source(source).release.version != release:
        pytest.skip(f"TRTLLM_SOURCE is not TensorRT-LLM {release}")
    status, text = checked(tmp_path, capsys, model, flags, "--trtllm_source", source)
    assert (status != 0) == bool(refusal), text
