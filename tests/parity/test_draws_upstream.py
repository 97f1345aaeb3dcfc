"""The embedded front end against TensorRT-LLM's own, on seeded draws. TRTLLM_SOURCE names its source."""

import json
import os

import pytest
from command_lines import request_of
from computation import first_difference
from model_draws import draw

from trtllm_lens.backends.tensorrt.config.build import SPECULATIVE_MODES
from trtllm_lens.backends.tensorrt.embedded.frontend import EmbeddedFrontend
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.graph.file import encode

SOURCE = os.environ.get("TRTLLM_SOURCE")
DRAWS = int(os.environ.get("TRTLLM_DRAWS", 16))
MODE_NAMES = {value: name for name, value in SPECULATIVE_MODES.items()}


def flags_of(build, release):
    settings = {name: value for name, value in build.items() if not name.endswith("_config")} | build["plugin_config"]
    for name, value in settings.items():
        if name in release.ignored_flags:
            continue
        if name == "manage_weights" or name.startswith("gather_"):
            yield "--fast_build" if name == "manage_weights" else f"--{name}"
        elif name == "speculative_decoding_mode":
            yield from (f"--{name}", MODE_NAMES[value])
        elif value is None or isinstance(value, bool):
            yield from (f"--{name}", "enable" if value else "disable")
        else:
            yield from (f"--{name}", str(value).lower())
    if targets := build["lora_config"]["lora_target_modules"]:
        yield from ("--lora_target_modules", *targets)


def network_or_failure(frontend, words, rank, last_rank):
    """The last rank is built too: a build fails if any rank does, and some faults show only in later stages."""
    try:
        built, *_ = frontend.prepare(request_of(words)).build(sorted({rank, last_rank}))
    except BuildError as error:
        return error
    return json.loads(encode(built.network))


def feeds_fp8_to_a_plain_gemm(network):
    gemms = [layer for layer in network["layers"] if layer.get("plugin", {}).get("type") == "Gemm"]
    types = [[network["tensors"][tensor]["dtype"] for tensor in gemm["inputs"]] for gemm in gemms]
    return any(left == "fp8" != right for left, right in types)


@pytest.fixture(scope="module")
def upstream():
    """One front end for all draws, so that TensorRT-LLM is imported once."""
    if not SOURCE:
        pytest.skip("TRTLLM_SOURCE does not name a TensorRT-LLM checkout")
    frontend = request_of(["--model_config", "config.json", "--trtllm_source", SOURCE]).frontend
    if not frontend.installation.release.held_as:
        pytest.skip(f"No embedded network is that of {frontend.installation.release}")
    return frontend


@pytest.mark.parametrize("seed", range(DRAWS))
def test_both_build_the_same_network_or_both_fail(upstream, seed, tmp_path):
    release = upstream.installation.release
    config, build, rank = draw(seed, awkward=seed % 2 == 1, later=release.has_last_network)
    (tmp_path / "config.json").write_text(json.dumps(config))
    words = ["--model_config", str(tmp_path / "config.json"), *flags_of(build, release)]
    ranks = (rank, config["mapping"]["world_size"] - 1)
    try:
        ours = network_or_failure(EmbeddedFrontend(release), words, *ranks)
    except InputError as error:
        pytest.skip(str(error))
    if isinstance(ours, BuildError) and "experts cannot be quantized with W8A8" in ours.problem:
        pytest.skip("With fixed scales, the release feeds int8 to an MoE plugin that was made for another type.")
    theirs = network_or_failure(upstream, words, *ranks)
    if isinstance(ours, BuildError) and "dense is not quantized" in ours.problem and isinstance(theirs, dict):
        assert feeds_fp8_to_a_plain_gemm(theirs)  # Only the real plugin, and not its stand-in, would refuse that.
    elif isinstance(ours, BuildError) or isinstance(theirs, BuildError):
        assert isinstance(ours, BuildError), theirs
        assert isinstance(theirs, BuildError), ours
    else:
        assert first_difference(theirs, ours) is None
