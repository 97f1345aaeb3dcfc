"""A rank that follows from another gives the bytes of one that is defined, checked and drawn whole."""

import dataclasses
import itertools
from collections import Counter

from derived_ranks import written, written_whole
from embedded_models import TINY_LLAMA, sharded
from model_draws import draw
from small_models import FIRST

from trtllm_lens import BuildConfig, LensError, LLaMAForCausalLM
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.graph.file import encode
from trtllm_lens.render import DETAILS


def networks(request, shortcuts=True):
    prepared = dataclasses.replace(request, shortcuts=shortcuts).prepare()
    return [built.network for built in prepared.build(range(prepared.world_size))]


def defined_whole(found):
    return len({id(network.tensors) for network in found})


def drawn_request(seed):
    later = seed % 2 == 1
    config, build, _ = draw(seed, awkward=seed % 3 == 0, later=later)
    if seed % 5 == 0 and "moe" not in config:
        config |= sharded(2, config["mapping"]["pp_size"], cp_size=2)
    flags = {"build_config": BuildConfig.from_dict(build), "release": "1.3.0rc3" if later else FIRST}
    return build_request(config, flags)


def sharded_draws(seeds):
    """Each draw that builds and has several ranks in a stage, with its networks."""
    for seed in seeds:
        try:
            request = drawn_request(seed)
            prepared = request.prepare()
            if prepared.world_size > prepared.stages:
                yield request, networks(request)
        except LensError:
            continue


def test_derived_networks_equal_whole_ones_over_layouts_quantization_and_lora():
    seen = Counter()
    for request, found in sharded_draws(range(80)):
        whole = networks(request, shortcuts=False)
        assert defined_whole(whole) == len(whole)
        assert list(map(encode, found)) == list(map(encode, whole))
        is_derived = defined_whole(found) < len(found)
        seen["derived" if is_derived else "whole"] += 1
        if is_derived:
            seen.update({layer.op for layer in found[-1].layers})
    assert seen["derived"] > 25
    assert all(seen[name] for name in ("whole", "Lora", "MixtureOfExperts", "Recv", "CpSplit", "QUANTIZE"))


def test_every_file_equals_that_of_a_run_with_no_shortcut():
    requests = [request for request, _ in sharded_draws(range(100, 114))]
    assert len(requests) > 4
    for request, detail in zip(requests, itertools.cycle(DETAILS)):
        assert written(request, detail) == written_whole(request, detail)


def test_a_stage_is_defined_once():
    assert defined_whole(networks(build_request(TINY_LLAMA | sharded(4, 2), {}))) == 2


def test_a_model_class_that_reads_its_rank_is_defined_for_each():
    class Uneven(LLaMAForCausalLM):
        def __init__(self, config):
            config.intermediate_size = 512 if config.mapping.tp_rank == 3 else 768
            super().__init__(config)

    found = networks(build_request(TINY_LLAMA | sharded(4), {}, Uneven))
    assert [network.tensors == found[0].tensors for network in found] == [True, True, True, False]
