"""Each format, and the loader, in the real PyTorch back end. TRTLLM_SOURCE names a checkout of 1.3.0rc3."""

import dataclasses
import os

import pytest
from deployments import deployment, modelopt
from published_checkpoints import DENSE, EXPERT, FP8, UP, exported, nvfp4, saved, stored_as

from trtllm_lens.analysis.review import review
from trtllm_lens.backends.pytorch.request import ServeRequest, serve_request
from trtllm_lens.backends.pytorch.upstream.frontend import PytorchFrontend
from trtllm_lens.errors import BuildError
from trtllm_lens.graph.modules import leaf
from trtllm_lens.headless.installation import from_source
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.spec.gpus import GPUS

SOURCE = os.environ.get("TRTLLM_SOURCE")
pytestmark = pytest.mark.skipif(
    not SOURCE or from_source(SOURCE).release.series != "1.3", reason="TRTLLM_SOURCE does not name a 1.3.0rc checkout"
)

OUT_FEATURES = {"qkv_proj": 512, "o_proj": 256, "gate_up_proj": 1024, "down_proj": 256}
ON_HOPPER = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES", "W8A16", "W4A16", "W4A16_AWQ", "W4A8_AWQ")
ON_BLACKWELL = ("FP8_BLOCK_SCALES", "NVFP4", "W4A8_NVFP4_FP8", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8")


@pytest.fixture(scope="module")
def frontend():
    return PytorchFrontend(from_source(SOURCE))


def recorded(frontend, config, gpu="H100", tp=1):
    request = ServeRequest(deployment=deployment(config, gpu, tp), is_trial=True)
    return next(frontend.prepare(request).build([0])).network


@pytest.mark.parametrize(
    ("config", "changes", "dtype", "named"),
    [
        (DENSE, {}, "bfloat16", None),
        (DENSE, {}, "fp8", None),
        (EXPERT, {}, "bfloat16", None),
        (DENSE, {f"{UP}.weight": None}, "bfloat16", f"{UP}.weight"),
        (DENSE, {f"{UP}.weight": ("bfloat16", (500, 256))}, "bfloat16", f"{UP}.weight"),
    ],
)
def test_its_own_loader_is_run_on_the_headers(frontend, tmp_path, config, changes, dtype, named):
    folder = saved(tmp_path, config, changes, dtype, FP8 if dtype == "fp8" else None)
    request = serve_request(folder, {"trtllm_source": SOURCE}, GPUS["H100"])
    found = frontend.prepare(dataclasses.replace(request, shortcuts=False)).check_checkpoint()
    assert (found.checked, found.not_checked) == (1, ())
    if named:
        ours, its = found.problems
        assert named in ours.message and "model.layers.1.mlp.gate_up_proj" in its.message
        assert "has gate_proj.weight (bfloat16 [512, 256])" in its.message and its.fix
    else:
        assert found.problems == ()


@pytest.mark.parametrize(
    ("config", "changes", "said"),
    [
        (DENSE, {}, []),
        (DENSE, {f"model.layers.0.self_attn.{x}_proj.{x}_scale": ("float32", ()) for x in "kv"}, []),
        (EXPERT, {}, []),
        (DENSE, {f"{UP}.weight": None}, ["checkpoint-missing-tensor", "upstream-refuses"]),
    ],
)
def test_its_loader_goes_on_past_the_scales_that_it_reads(frontend, tmp_path, config, changes, said):
    folder = saved(tmp_path, config, stored_as(nvfp4, config) | changes, modelopt=exported("NVFP4", group_size=16))
    request = serve_request(folder, {"trtllm_source": SOURCE}, GPUS["B200"])
    found = frontend.prepare(dataclasses.replace(request, shortcuts=False)).check_checkpoint()
    assert ([problem.code for problem in found.problems], found.not_checked) == (said, ())


def test_a_module_that_its_loader_would_leave_unset_is_named(frontend, tmp_path):
    request = serve_request(
        saved(tmp_path, changes={"model.norm.weight": None}), {"trtllm_source": SOURCE}, GPUS["H100"]
    )
    [found] = frontend.prepare(dataclasses.replace(request, shortcuts=False)).check_checkpoint().problems
    assert "model.norm.weight is missing" in found.message


def test_its_own_reading_refuses_a_format_that_a_rank_would_take_unquantized(frontend):
    with pytest.raises(BuildError, match="Unsupported quantization_config"):
        recorded(frontend, DENSE | {"quantization_config": {"quant_method": "awq", "bits": 4}})


@pytest.mark.parametrize(("gpu", "algo"), [*(("H100", x) for x in ON_HOPPER), *(("B200", x) for x in ON_BLACKWELL)])
def test_each_linear_layer_gives_its_out_features(frontend, gpu, algo):
    group_size = {"NVFP4": 16}.get(algo, 32 if "FP4" in algo else 128)
    network = recorded(frontend, DENSE | modelopt(algo, group_size=group_size, exclude_modules=["lm_head"]), gpu)
    gemms = [x for x in network.layers if operator_of(x).kind is OpKind.GEMM and leaf(x.module) in OUT_FEATURES]
    assert {(leaf(x.module), network.tensors[x.outputs[0]].shape[-1]) for x in gemms} == set(OUT_FEATURES.items())
    assert [found for found in review(network).findings if found.severity == "error"] == []


def test_a_shard_is_judged_by_the_recorded_gemm(frontend):
    config = DENSE | {"intermediate_size": 352} | modelopt("NVFP4", group_size=16, exclude_modules=["lm_head"])
    [found] = [x for x in review(recorded(frontend, config, "B200", tp=2)).findings if x.severity == "error"]
    assert (found.code, found.module) == ("quantized-shard", "model.layers.*.mlp.down_proj") and "176" in found.message
