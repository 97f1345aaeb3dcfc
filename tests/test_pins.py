"""Installing beside a TensorRT-LLM must replace none of the packages that it pins."""

from pathlib import Path

import pytest
from packaging.requirements import Requirement

tomllib = pytest.importorskip("tomllib")

PACKAGES = ("torch", "transformers", "pydantic", "numpy", "protobuf")
# What each release pins, or the least that it takes.
PINS = {
    "1.0.0": ("2.7.1", "4.53.1", "2.9.1", "1.26.4", "4.25.8"),
    "1.2.1": ("2.9.1", "4.57.3", "2.9.1", "1.26.4", "6.33.5"),
    "1.3.0rc3": ("2.9.1", "4.57.1", "2.9.1", "1.26.4", "6.33.5"),
    "1.4.0rc1": ("2.14.0", "5.5.4", "2.9.1", "2.0.0", "6.30.2"),
}


@pytest.mark.parametrize("release", PINS)
def test_every_requirement_admits_the_pins_of(release):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    lists = (project["dependencies"], *project["optional-dependencies"].values())
    pins = dict(zip(PACKAGES, PINS[release], strict=True))
    shared = [entry for texts in lists for entry in map(Requirement, texts) if entry.name in pins]
    assert {entry.name for entry in shared} == set(PACKAGES)
    assert [str(entry) for entry in shared if pins[entry.name] not in entry.specifier] == []
