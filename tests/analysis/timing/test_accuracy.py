"""The errors that the commands quote are those that the code gives."""

import runpy

import pytest
from references import ROOT

from trtllm_lens.analysis.timing.calibration import accuracy, calibration

FOLDER = ROOT.parent / "shared"


@pytest.mark.skipif(not (FOLDER / "layer-times.csv").is_file(), reason="../shared is not beside the checkout")
def test_the_quoted_errors_are_those_of_the_measured_tables():
    pytest.importorskip("transformers", minversion="5")
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "time_errors.py"))
    measured = benchmark["measure_accuracy"](benchmark["Tables"](FOLDER), calibration().constants)
    for name in ("layer", "generation_step", "tpot", "ttft"):
        found, quoted = getattr(measured, name), getattr(accuracy(), name)
        assert (found.rows, found.gpus) == (quoted.rows, quoted.gpus)
        assert found.median == pytest.approx(quoted.median, abs=0.005), f"Run benchmarks/fit_times.py for {name}."
    assert max(measured.layer.median, measured.generation_step.median, measured.tpot.median) < 0.1
