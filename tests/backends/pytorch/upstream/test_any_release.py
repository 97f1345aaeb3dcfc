"""The driver and its fallback, on `fake_serve`: a tiny package with the seams of the PyTorch back end."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from definitions import needs_transformers

from trtllm_lens.api.run import Job, keep_network, run
from trtllm_lens.backends.pytorch.frontends import recording_frontend
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.backends.pytorch.tiny_llama import TINY_LLAMA
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.graph.totals import totals
from trtllm_lens.spec.gpus import find_gpu

FAKE = Path(__file__).resolve().parents[3] / "fake_serve"

pytestmark = needs_transformers


def altered(root, *changes):
    """A copy of the package, in which each old text is replaced by the new one."""
    shutil.copytree(FAKE, root, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    for old, new in changes:
        files = [file for file in root.rglob("*.py") if old in file.read_text()]
        assert files
        for file in files:
            file.write_text(file.read_text().replace(old, new))
    return root


def server(root):
    """Its requests share one front end, and so one child."""
    frontend = recording_frontend({"trtllm_source": root})

    def request(**options):
        read = serve_request(TINY_LLAMA, {"trtllm_source": root, "config": options}, find_gpu("H100"))
        return dataclasses.replace(read, frontend=frontend)

    return request


def checked(request):
    return run(lambda: Job(request, visit=keep_network))


def fallback_notes(result):
    return [finding.message for finding in result.findings if "drawn in its place" in finding.message]


@pytest.fixture(scope="module")
def renamed_wheel(tmp_path_factory):
    """A class, a method and a package have other names, and the schemas are in a library that cannot be loaded."""
    changes = ("KvCacheCreator", "CacheFactory"), ("_set_up_attn_metadata", "make_metadata"), (".zoo.", ".models.")
    root = altered(tmp_path_factory.mktemp("wheel"), *changes)
    package = root / "tensorrt_llm"
    (package / "zoo").rename(package / "models")
    (package / "libs").mkdir()
    source = (root / "cpp/tensorrt_llm/thop/operators.cpp").read_text()
    (package / "libs/libth_common.so").write_text(source.replace('"', "\0"))
    shutil.rmtree(root / "cpp")
    return server(root)


def test_a_release_with_other_names_is_recorded(renamed_wheel):
    result = checked(renamed_wheel(tensor_parallel_size=2))
    assert result.ok and not fallback_notes(result) and len(result.ranks) == 2
    network = result.ranks[1].visited
    assert totals(network).weight_bytes == 2 * (1024 * 256 + 2 * (256 * 256 + 128 * 256))
    assert [cache.shape for cache in network.caches] == [(2, 1, 64)] * 2
    assert [layer.attrs["group"] for layer in network.layers if layer.type == "trtllm.allreduce"] == [[0, 1]] * 2


def test_its_own_refusal_is_a_verdict(renamed_wheel):
    prepared = renamed_wheel(tensor_parallel_size=3).prepare()
    with pytest.raises(BuildError, match="heads is 4, tp_size is 3") as caught:
        next(prepared.build([0]))
    assert caught.value.code == "upstream-refuses"


def test_an_operator_with_no_shape_rule_leads_to_the_definition_and_so_do_its_trials(renamed_wheel):
    result = checked(renamed_wheel(use_shapeless_norm=True))
    (note,) = fallback_notes(result)
    assert result.ok and "trtllm.shapeless_norm, which has no shape rule" in note
    trial = dataclasses.replace(renamed_wheel(), is_trial=True)
    assert result.ranks[0].visited.frontend == next(trial.prepare().build([0])).network.frontend == "transformers"


def test_a_back_end_that_does_not_load_still_validates_the_options(tmp_path):
    request = server(altered(tmp_path, ("import contextlib\n", "import contextlib\nfrom . import compiled\n")))
    (note,) = fallback_notes(checked(request()))
    assert "does not load without a GPU" in note and "'compiled'" in note
    with pytest.raises(InputError, match="use_shapeless_norm is 'perhaps'") as caught:
        checked(request(use_shapeless_norm="perhaps"))
    assert caught.value.code == "bad-input"


def test_an_assertion_that_every_model_meets_is_no_verdict_and_the_flag_asks_for_the_error(tmp_path):
    root = altered(tmp_path, ("and not MnnvlMemory", "and MnnvlMemory"))
    request = serve_request(TINY_LLAMA, {"trtllm_source": root, "frontend": "upstream"})
    with pytest.raises(Unsupported, match=r"could not be recorded\. Not even a tiny Llama"):
        checked(request)


def test_a_seam_that_is_gone_is_named(tmp_path):
    from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams

    seams = Seams(altered(tmp_path, ("instantiate_sampler", "make_sampler")), lambda module: False)
    with pytest.raises(Unsupported, match="no function or class instantiate_sampler"):
        seams.replace("instantiate_sampler", None)
