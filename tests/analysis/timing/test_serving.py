import pytest
from msgspec.structs import replace
from sketches import Sketch

from trtllm_lens.analysis.timing.serving import Server
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.spec.gpus import GPUS

H100 = GPUS["H100"]


def stack(gemms=100, **mapping):
    sketch = Sketch()
    x = sketch.input("x", ("tokens", 1, 8, 8192), 8192)
    for number in range(gemms):
        x = sketch.linear(x, f"layers.{number}")
    config = {"architecture": "Stack", "dtype": "float16", "mapping": mapping}
    return StepTimer(replace(sketch.done(x), model_config=config))


def test_one_user_waits_for_one_step_a_token():
    time = Server([stack()], H100).serve(2000, 100, 1)
    assert time.tpot_ms == pytest.approx(time.generation.ms)
    assert time.ttft_ms > time.context.ms > 3 * time.tpot_ms
    assert time.bound == "memory"


def test_other_users_prompts_slow_each_token_and_throughput_still_grows():
    few, many = (Server([stack()], H100).serve(8000, 100, users) for users in (2, 64))
    assert many.tpot_ms > 5 * many.generation.ms
    assert many.tokens_per_second > few.tokens_per_second
    assert many.bound == "compute"


def test_users_who_do_not_fit_wait_for_a_whole_request():
    served, queued = (Server([stack()], H100, fit=16).serve(1000, 1000, users) for users in (16, 32))
    assert (queued.running, queued.tpot_ms) == (16, served.tpot_ms)
    assert queued.tokens_per_second == pytest.approx(served.tokens_per_second, rel=0.02)
    assert queued.ttft_ms - served.ttft_ms == pytest.approx(1000 * served.tpot_ms, rel=0.15)


@pytest.mark.parametrize(("load", "fit"), [((16, 8, 1), None), ((1000, 100, 64), None), ((1000, 100, 64), 8)])
def test_the_throughput_is_what_the_two_times_make(load, fit):
    time, (_, answer, users) = Server([stack(10)], H100, fit).serve(*load), load
    assert time.tokens_per_second == pytest.approx(1e3 * users * answer / (time.ttft_ms + (answer - 1) * time.tpot_ms))


def test_the_front_end_takes_longer_with_more_users():
    alone, many = (Server([stack(3)], H100).serve(16, 8, users) for users in (1, 64))
    assert alone.front_end_ms < alone.ttft_ms < 50 < many.front_end_ms


def test_a_load_beyond_the_measured_ones_is_named():
    few, usual, beyond = (Server([stack(3)], H100).serve(1000, 100, users) for users in (3, 256, 257))
    assert few.unmeasured == ("TensorRT engines", "fewer than 4 users")
    assert usual.unmeasured == ("TensorRT engines",)
    assert beyond.unmeasured == ("TensorRT engines", "more than 256 users")


def test_a_pipeline_is_no_faster_for_one_user_and_serves_more():
    whole, halves = [stack()], [stack(50), stack(50)]
    alone = [Server(stages, H100).serve(4000, 100, 1).tpot_ms for stages in (whole, halves)]
    assert alone[0] < alone[1] < 1.2 * alone[0]
    busy = [Server(stages, H100).serve(4000, 100, 256).tokens_per_second for stages in (whole, halves)]
    assert 1.6 < busy[1] / busy[0] < 2.1


def test_attention_dp_deals_the_users_to_the_ranks():
    dealt = Server([stack(tp_size=4, enable_attention_dp=True)], H100).serve(1000, 1000, 64)
    single = Server([stack()], H100).serve(1000, 1000, 16)
    assert dealt.generation.ms == single.generation.ms
    assert dealt.tokens_per_second == pytest.approx(4 * single.tokens_per_second, rel=0.01)


@pytest.mark.parametrize("load", [(1, 1, 1), (1, 1, 500), (10**5, 2, 300), (5, 10**5, 3)])
def test_extreme_loads_have_positive_times(load):
    time = Server([stack(3), stack(2)], H100).serve(*load)
    assert min(time.ttft_ms, time.tpot_ms, time.tokens_per_second) > 0
