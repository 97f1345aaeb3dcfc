from deployments import DENSE, EXPERT, HYBRID, LATENT, NO_REUSE, Recording, deployment, sketched
from msgspec.structs import replace

from trtllm_lens.analysis.review import review
from trtllm_lens.analysis.timing.usage import Usage
from trtllm_lens.analysis.verdict import Policy, conclude
from trtllm_lens.spec.gpus import GPUS

WINDOWED = DENSE | {"sliding_window": 128}


def memory(config, **options):
    return review(sketched(deployment(config, **options))).memory


def verdict(config, gpu="H100", **options):
    return conclude([review(sketched(deployment(config, gpu, **options)))], policy=Policy(GPUS[gpu]))


def cache(**options):
    return {"kv_cache_config": options}


def test_a_latent_cache_is_whole_on_every_rank():
    assert memory(LATENT).kv_bytes_per_token == memory(LATENT, tp=8).kv_bytes_per_token == 70_272


def test_the_cache_gets_its_fraction_of_what_is_left_in_whole_pages():
    found = verdict(DENSE, **cache(free_gpu_memory_fraction=0.5))
    left = GPUS["H100"].memory_bytes - found.memory[0].needed_bytes
    assert found.fit.kv_tokens_left == left // 2 // (4 * 2 * 8 * 128 * 2) // 32 * 32


def test_the_options_cap_the_cache():
    capped = verdict(DENSE, **cache(max_tokens=1000))
    assert capped.fit.kv_tokens_left == 992
    [short] = capped.findings
    assert short.fix == "Use --max_seq_len 992 or less, or a higher kv_cache_config.max_tokens."
    assert verdict(DENSE, **cache(max_gpu_total_bytes=16384 * 640)).fit.kv_tokens_left == 640


def test_a_length_that_the_cache_lowers_is_a_note_until_a_request_is_longer():
    def severity(max_tokens, usage=None):
        reviewed = review(sketched(deployment(DENSE, **cache(max_tokens=max_tokens))))
        [short] = conclude([reviewed], policy=Policy(GPUS["H100"], usage=usage)).findings
        return short.severity

    assert severity(1000) == severity(1000, Usage(900, 10, 1)) == "note"
    assert severity(1) == severity(1000, Usage(990, 10, 1)) == "warning"


def test_a_models_window_saves_nothing_until_the_options_repeat_it():
    assert memory(WINDOWED).kv_bytes_at_max == memory(DENSE).kv_bytes_at_max == 2048 * 4096 * 16384
    assert [found.code for found in verdict(WINDOWED).findings] == ["window-unused"]
    windows = cache(max_attention_window=[128, 9999])
    assert memory(WINDOWED, **windows).kv_bytes_at_max == 2048 * (128 + 4096) * 8192
    assert verdict(WINDOWED, **windows).findings == ()


def test_recurrent_state_is_reserved_for_the_whole_batch_and_named_when_it_does_not_fit():
    assert memory(HYBRID, **NO_REUSE).state_bytes == 2 * 2048 * 128 * 80 * 128 * 2
    [found] = verdict(HYBRID, "L4", max_batch_size=8192, **NO_REUSE).errors
    assert found.code == "does-not-fit" and "40 GiB of recurrent state (max_batch_size 8192)" in found.message
    assert found.fix.startswith("--max_batch_size 2048 would pass")


def test_views_and_writes_in_place_take_no_memory_and_dead_tensors_are_freed():
    tape = Recording()
    x = tape.call("aten.embedding", "embed", 100, indices=tape.ids)
    x = tape.call("aten.view", "a", 100, view=True, input=x)
    x = tape.call("aten.add_", "a", 100, writes=(0,), input=x)
    x = tape.call("aten.mul", "a", 30, input=x)
    tape.call("aten.mul", "a", 70, input=x)
    assert review(tape.network(deployment(DENSE, max_num_tokens=50))).memory.activation_bytes == 50 * 130 * 2


def test_with_attention_dp_the_experts_see_the_tokens_of_all_ranks():
    alone, shared = (memory(EXPERT, tp=tp, moe_expert_parallel_size=tp, enable_attention_dp=True) for tp in (1, 4))
    assert shared.kv_bytes_per_token == alone.kv_bytes_per_token
    assert shared.activation_bytes - alone.activation_bytes == 3 * 8192 * 8 * (8192 + 8192) * 2


def test_ranks_that_issue_different_collectives_would_hang():
    first, second = (sketched(deployment(DENSE, tp=2), rank) for rank in (0, 1))
    assert conclude([review(first), review(second)]).errors == []
    short = replace(second, layers=second.layers[:-1], outputs=second.layers[-2].outputs)
    assert [found.code for found in conclude([review(first), review(short)]).errors] == ["collective-mismatch"]


def test_a_recording_with_no_configs_says_what_is_not_checked():
    found = conclude([review(replace(sketched(deployment(DENSE)), build_config=None))])
    assert found.memory[0].kv_bytes_per_token is None and "cannot be read" in found.not_checked[0]


def test_limits_that_the_cache_cannot_meet_are_a_warning_only_where_both_are_set():
    found = verdict(DENSE, max_batch_size=64, max_seq_len=4096, **cache(max_tokens=10_000))
    assert (found.fit.sequences, found.fit.sequence_length) == (2, 4096)
    assert [finding.code for finding in found.findings] == ["batch-exceeds-cache"]
    assert verdict(DENSE, max_batch_size=2, max_seq_len=4096, **cache(max_tokens=10_000)).findings == ()
    assert verdict(DENSE, max_batch_size=64, **cache(max_tokens=10_000)).findings == ()


def test_the_all_reduce_buffers_grow_with_the_ranks():
    sizes = [{part.name: part.bytes for part in memory(DENSE, tp=tp).parts}.get("all-reduce buffers") for tp in (1, 8)]
    assert sizes == [None, 2 << 30]


def test_a_stage_must_receive_what_the_one_before_it_sends():
    def stage(rank, op, width):
        tape = Recording()
        tape.call(op, "model.layers.0", width, tensors=tape.rows(width))
        return review(tape.network(deployment(DENSE, pipeline_parallel_size=2), rank))

    sender = stage(0, "trtllm.pp_send_tensors", 64)
    for width, codes in ((64, []), (32, ["send-mismatch"])):
        assert [found.code for found in conclude([sender, stage(1, "trtllm.pp_recv_tensors", width)]).errors] == codes
