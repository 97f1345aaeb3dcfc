import pickle

import pytest
from embedded_models import TINY_LLAMA, network_of
from msgspec.structs import replace
from recordings import NAMES, recording
from sketches import Sketch

from trtllm_lens.analysis.timing.calibration import accuracy, caveat, layer_caveat
from trtllm_lens.analysis.timing.speeds import has_speed, link_between, peak_tflops
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Threshold
from trtllm_lens.ops.cost import Workload
from trtllm_lens.spec.gpus import GPUS, find_gpu

H100 = GPUS["H100"]
PROMPT, TOKEN = Workload.context(1, 4096), Workload.generation(1, 100)


def one_gemm(*others):
    sketch = Sketch()
    x = sketch.linear(sketch.input("x", ("tokens", 1, 8, 8192), 8192), "fc")
    for name in others:
        x = sketch.plugin(name, x, module="odd")
    return StepTimer(sketch.done(x))


def test_a_large_gemm_is_bound_by_memory_for_a_token_and_by_compute_for_a_prompt():
    token, prompt = (one_gemm().modules(H100, workload)["fc"] for workload in (TOKEN, PROMPT))
    assert (token.bound, prompt.bound) == ("memory", "compute")
    assert 1 < token.ms / (2 * 8192**2 / 3350e6) < 2
    assert 1 < prompt.ms / (2 * 4096 * 8192**2 / 989e9) < 2


def test_attention_that_only_a_longer_prompt_than_the_recorded_one_runs_is_named():
    network = recording(NAMES[0])
    scores = Threshold("context", 2048, ("indexer aten.arange", "indexer deep_gemm.fp8_mqa_logits"), ())
    timer = StepTimer(replace(network, step=replace(network.step, thresholds=(scores,))))
    assert timer.step(H100, PROMPT).untimed == ("deep_gemm.fp8_mqa_logits",)
    assert timer.step(H100, Workload.context(1, 2048)).untimed == ()


def test_an_unknown_operator_is_named_and_given_no_time():
    timer = one_gemm("Mystery")
    step = timer.step(H100, TOKEN)
    assert (step.untimed, timer.untimed_layers) == (("Mystery",), (2,))
    assert list(timer.modules(H100, TOKEN)) == ["fc"]
    assert "Mystery" in caveat(H100, step.untimed)


def test_every_gpu_in_the_catalogue_has_a_speed_and_any_other_is_refused_by_name():
    assert [name for name, gpu in GPUS.items() if not has_speed(gpu)] == []
    with pytest.raises(Unsupported, match="48 GiB SM 89"):
        one_gemm().step(find_gpu("48GB:sm89"), TOKEN)


def test_the_caveat_gives_the_measured_error_and_says_where_there_is_none():
    assert f"{accuracy().tpot.median:.0%}" in caveat(H100)
    assert "not known" not in caveat(H100)
    assert "the error on L4 is not known" in caveat(GPUS["L4"])


def test_a_layers_caveat_gives_the_layers_error_and_says_where_there_is_none():
    assert f"{accuracy().layer.median:.0%} for a layer" in layer_caveat(H100)
    assert "None of those" not in layer_caveat(H100) and "None of those was on L4" in layer_caveat(GPUS["L4"])
    assert one_gemm().step(H100, TOKEN).unmeasured == ()
    assert one_gemm().step(GPUS["T4"], TOKEN).unmeasured == ("16-bit GEMM on T4",)


def test_a_gpu_that_lacks_a_type_computes_in_16_bits():
    assert [peak_tflops(GPUS[name], "fp8") for name in ("A100-80GB", "H100")] == [312, 1979]
    assert [peak_tflops(GPUS[name], "mxfp4") for name in ("H100", "B200")] == [989, 4500]


@pytest.mark.parametrize(
    ("gpu", "ranks", "link"),
    [
        ("H100", range(8), (450, True)),
        ("H100", range(16), (400, False)),
        ("H100", (0, 8), (50, False)),
        ("GB200", range(16), (900, True)),
        ("L40S", range(2), (32, False)),
        ("H100-NVL", range(4), (64, False)),
    ],
)
def test_ranks_talk_over_the_slowest_link_between_them(gpu, ranks, link):
    assert link_between(GPUS[gpu], tuple(ranks), 8) == link


@pytest.mark.parametrize("plugins", [{}, {"gemm_plugin": "float16"}])
def test_an_engines_gemms_do_the_same_work_as_layers_and_as_plugins(plugins):
    per_block = 256 * (256 + 2 * 128) + 256 * 256 + 3 * 256 * 768
    timer = StepTimer(network_of(TINY_LLAMA, {"plugin_config": plugins}))
    times = timer.modules(H100, Workload.generation(3, 100))
    flops = sum(time.flops for path, time in times.items() if not path.endswith("attention"))
    assert flops == 2 * 3 * (2 * per_block + 256 * 1000)
    assert times["transformer.layers.0.mlp.proj"].memory_bytes == pytest.approx(2 * 256 * 768, rel=0.03)


def test_a_product_of_dequantized_operands_reads_and_multiplies_them_in_fp8():
    sketch = Sketch()
    operands = sketch.input("x", ("tokens", 1, 8, 8192), 8192, dtype="fp8"), sketch.weight("w", 8192, 8192, dtype="fp8")
    widened = [sketch.add("DEQUANTIZE", operand, dtype="float16") for operand in operands]
    timer = StepTimer(sketch.done(sketch.add("MATRIX_MULTIPLY", *widened, op0="NONE", op1="TRANSPOSE")))
    assert timer.step(H100, TOKEN).memory_bytes == 8192**2 + 3 * 8192
    assert timer.step(H100, PROMPT).parts["compute"] < 0.7 * one_gemm().step(H100, PROMPT).parts["compute"]


def test_a_run_of_small_layers_is_one_kernel_that_moves_only_its_ends():
    sketch = Sketch()
    x = sketch.input("x", ("tokens", 1, 8, 8192), 64)
    for _ in range(5):
        x = sketch.add("UNARY", x, op="EXP")
    (time,) = StepTimer(sketch.done(x)).layers(H100, PROMPT).values()
    assert time.memory_bytes == 2 * 4096 * 64 * 2


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"staged"}))
def test_a_recordings_layers_and_the_overhead_add_up_to_its_step(name):
    timer = pickle.loads(pickle.dumps(StepTimer(recording(name))))
    for workload in (PROMPT, Workload.generation(16, 1000)):
        step = timer.step(H100, workload)
        assert step.untimed == ()
        for times in (timer.layers(H100, workload), timer.modules(H100, workload)):
            assert sum(time.ms for time in times.values()) + step.overhead_ms == pytest.approx(step.ms)
    assert timer.step(H100, PROMPT).flops > 3.5 * timer.step(H100, Workload.context(1, 1024)).flops


def test_a_recurrent_block_moves_each_requests_state_and_not_the_whole_pool():
    network = recording("hybrid")
    state = 2 * (32 * 32 * 128 + 1536 * 3)
    mixer = StepTimer(network).modules(H100, Workload.generation(4, 10**5))["model.layers.0.mixer"]
    assert mixer.memory_bytes == pytest.approx(2 * 4 * state, rel=0.1)
