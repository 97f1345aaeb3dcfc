"""Failures that people reported, and set-ups that are known to work. ../shared/README.md describes the cases."""

import json
import re
import shutil

import pytest
from checking import check_words
from references import SHARED
from sparse_checkpoints import write_raw

REPORTS, MODELS = SHARED.with_name("reports"), SHARED.with_name("models")
CASES = """11125 12558 13156 17911 5594 5950 6513 6569 6988 6988-awq 9253-works 9503 TensorRT-4667 aiconfigurator-375
    nemotron-spark-guide pr14775"""

pytestmark = pytest.mark.skipif(not REPORTS.is_dir(), reason="../shared/reports is not beside the checkout")


@pytest.mark.parametrize("name", CASES.split())
def test_a_report_gets_the_right_answer(name, tmp_path, monkeypatch):
    case = json.loads((REPORTS / name / "case.json").read_text())
    if "pytorch" in case["flags"]:
        pytest.importorskip("transformers")
    shutil.copytree(REPORTS / name, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    for path in tmp_path.glob("*.header.json"):
        header = json.loads(path.read_text())
        write_raw(path.with_suffix("").with_suffix(""), header, max(x["data_offsets"][1] for x in header.values()))
    words = [MODELS / case["model"] if "model" in case else tmp_path, *case["flags"].split()]
    if "options" in case:
        (tmp_path / "options.yaml").write_text(json.dumps(case["options"]))
        words += ["--config", "options.yaml"]
    answer = check_words(*words)
    errors = [finding["message"] for finding in answer.data["findings"] if finding["severity"] == "error"]
    if case["error"] is None:
        assert (answer.status, errors) == (0, [])
    else:
        assert answer.status == 1 and any(re.search(case["error"], message) for message in errors), errors
    if "model_gib" in case:  # The log's figure holds some buffers too.
        assert answer.memory["weights_bytes"] / 2**30 == pytest.approx(case["model_gib"], rel=0.06)
