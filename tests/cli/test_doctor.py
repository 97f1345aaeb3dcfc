import json
import os
import shutil
from importlib.util import find_spec

import pytest
from definitions import needs_transformers
from small_models import BIN, run_command
from toy_release import FAKE, installed

from trtllm_lens.cache import cache_folder


def doctor(env):
    done = run_command("trtllm-lens", "doctor", "--json", env=env)
    report = json.loads(done.stdout)
    assert report["ready"] == (done.returncode == 0)
    return report["found"]


def test_it_names_the_libraries_and_the_front_end():
    found = doctor({**installed(), "PATH": str(BIN)})
    assert found["TensorRT-LLM"].startswith("0.17.0 in ")
    assert found["front end"] == "upstream: TensorRT-LLM 0.17.0, as installed"
    assert found["trtllm-build"].startswith("trtllm-lens's")
    assert found["trtllm-serve"].startswith("ready" if find_spec("transformers") else "needs")
    assert found["cache"].startswith(f"{cache_folder()}, ")
    assert found["Graphviz"][0].isdigit()
    assert found["TensorRT"].startswith("tensorrt")
    assert "numpy " in found["packages"]
    assert "LlamaForCausalLM is not in TensorRT-LLM 0.17.0" in found["trial of trtllm-build"]


@needs_transformers
def test_it_says_what_a_recording_lacks_and_that_the_fallback_works(tmp_path):
    package = shutil.copytree(FAKE.with_name("fake_serve") / "tensorrt_llm", tmp_path / "tensorrt_llm")
    found = doctor(installed(package.parent))
    assert found["TensorRT-LLM"].endswith("It has no trtllm-build.")
    assert found["trial of trtllm-serve"].startswith("fails") and "libth_common.so" in found["trial of trtllm-serve"]
    assert found["trial of the fallback"].startswith("works")


@pytest.mark.parametrize(
    ("script", "owner"), [("from tensorrt_llm.commands.build import main", "TensorRT-LLM's"), (None, "not on the PATH")]
)
def test_it_says_when_trtllm_build_is_not_ours(tmp_path, script, owner):
    if script:
        (tmp_path / "trtllm-build").write_text(script)
        (tmp_path / "trtllm-build").chmod(0o755)
    found = doctor({**os.environ, "PATH": str(tmp_path)})
    assert found["trtllm-build"].startswith(owner)
    assert "trtllm-lens build" in found["trtllm-build"]
    assert "no mpiexec" in found["MPI"]


def test_a_wrong_source_is_bad_input(tmp_path):
    done = run_command("trtllm-lens", "doctor", "--trtllm_source", tmp_path)
    assert done.returncode == 2
    assert "has no tensorrt_llm/__init__.py" in done.stderr
