"""A clean run is short, and a limit is a warning only where the workload meets it."""

import json

import pytest
from references import ROOT

import trtllm_lens
from trtllm_lens.cli import progress
from trtllm_lens.cli.main import trtllm_lens as command

QWEN = str(ROOT / "examples" / "qwen3-8b")
LIMITS = {"gpu": "H100", "max_seq_len": 32768, "max_batch_size": 256, "strict": True}


@pytest.fixture(params=["tensorrt", "pytorch"])
def backend(request):
    if request.param == "pytorch":
        pytest.importorskip("transformers")
    return request.param


def remarks(text):
    return [line for line in text.splitlines() if line.startswith(("note:", "not checked:", "--verbose"))]


def test_a_clean_check_has_one_line_of_notes_and_loses_none(backend, capsys):
    outputs = []
    for more in ([], ["--verbose"], ["--json"]):
        assert command(["check", QWEN, "--gpu", "H100", "--backend", backend, *more]) == 0
        outputs.append(capsys.readouterr().out)
    quiet, verbose, data = remarks(outputs[0]), remarks(outputs[1]), json.loads(outputs[2])
    assert len(verbose) == len(data["findings"]) + len(data["not_checked"]) > 1
    assert quiet == [f"--verbose shows {len(verbose)} more notes, on defaults and standing caveats."]


def test_a_flag_without_effect_is_still_named(capsys):
    assert command(["check", QWEN, "--backend", "tensorrt", "--weight_streaming"]) == 0
    assert "weight_streaming" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("workload", "codes"),
    [
        ({}, set()),
        ({"input_len": 1000, "output_len": 100, "concurrency": 200}, set()),
        ({"input_len": 9000, "output_len": 100, "concurrency": 8}, {"prompt-limit"}),
        ({"input_len": 8000, "output_len": 100, "concurrency": 200}, {"batch-exceeds-cache"}),
    ],
)
def test_a_limit_fails_a_strict_check_only_where_the_workload_meets_it(backend, workload, codes):
    unchunked = {"use_paged_context_fmha": False} if backend == "tensorrt" else {}
    result = trtllm_lens.check(QWEN, backend=backend, **LIMITS, **unchunked, **workload)
    assert {"prompt-limit", "batch-exceeds-cache"} <= {finding.code for finding in result.findings}
    assert {finding.code for finding in result.findings if finding.severity == "error"} == codes


@pytest.mark.parametrize(("seconds", "lines"), [(1, []), (6, ["Built 1 of 3 ranks", "Built 3 of 3 ranks"])])
def test_a_log_of_progress_is_empty_or_ends_with_the_last_rank(seconds, lines, monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.RankProgress(quiet=False) as shown:
        now[0] = seconds
        for done in (1, 2, 3):
            shown.update(done, 3)
    assert capsys.readouterr().err.splitlines() == lines
