"""A deployment is timed as its limits and its options would run it."""

import json

import pytest
from msgspec.structs import replace

from trtllm_lens import InputError, check
from trtllm_lens.analysis.breakdown import timed_steps
from trtllm_lens.analysis.timing.pairs import Workers, estimate_pair
from trtllm_lens.analysis.timing.usage import Usage, step_shares
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.ops.cost import Workload
from trtllm_lens.spec.gpus import GPUS

pytest.importorskip("transformers", minversion="5")

B200 = GPUS["B200"]
USAGE = Usage(1000, 200, 16, B200)
DENSE = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 2, "dtype": "bfloat16"}
DENSE |= {"hidden_size": 8192, "intermediate_size": 8192, "num_attention_heads": 64, "num_key_value_heads": 64}
DENSE |= {"head_dim": 128, "vocab_size": 1024, "max_position_embeddings": 32768}
EXPERTS = DENSE | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
EXPERTS |= {"num_local_experts": 8, "num_experts_per_tok": 2}
NGRAM = {"decoding_type": "NGram", "max_draft_len": 3}


def defined(model=DENSE, flags=None, **options):
    request = serve_request(model, {"frontend": "transformers", "config": options, **(flags or {})}, B200)
    return next(iter(request.prepare().build([0]))).network


def rows(step):
    return {entry.module: entry.ms for entry in step.modules}


@pytest.mark.parametrize(
    ("options", "told"),
    [({"max_batch_size": 8}, "The batch holds 8 of"), ({"kv_cache_config": {"max_tokens": 9728}}, "cache holds 8 of")],
)
def test_more_users_than_the_deployment_holds_are_timed_as_they_would_run(options, told):
    network = defined(**options)
    few, many = (step_shares(network, replace(USAGE, concurrency=users))[1] for users in (8, 5000))
    assert (many.title, many.ms) == ("A generation step for 8 users", few.ms)
    assert f"{told} the 5,000 users" in many.caveat and "holds" not in few.caveat


def test_a_batch_that_no_cuda_graph_holds_waits_for_the_host():
    usage = replace(USAGE, concurrency=33, input_len=10, output_len=2)
    eager = step_shares(defined(), usage)[1]
    padded = step_shares(defined(cuda_graph_config={"enable_padding": True}), usage)[1]
    off = step_shares(defined(cuda_graph_config=None), usage)[1]
    assert rows(off)["(waiting for the host)"] == rows(eager)["(waiting for the host)"] > 0
    assert eager.ms > 1.5 * padded.ms
    assert ["No CUDA graph holds a batch of 33" in step.caveat for step in (eager, padded, off)] == [True, False, False]


def test_without_the_overlap_scheduler_the_host_and_the_gpu_take_turns():
    long = replace(USAGE, input_len=30000)
    overlapped, in_turn = (step_shares(defined(disable_overlap_scheduler=off), long)[1] for off in (False, True))
    assert "(waiting for the host)" not in rows(overlapped)
    assert in_turn.ms - overlapped.ms == pytest.approx(rows(in_turn)["(waiting for the host)"])


def test_a_prompts_chunks_do_about_its_work_and_delay_its_first_token():
    usage = replace(USAGE, input_len=16384, concurrency=1)
    whole, chunked = defined(max_num_tokens=16384), defined(max_num_tokens=512, enable_chunked_prefill=True)
    assert 32 * usage.times(chunked)[0].flops == pytest.approx(usage.times(whole)[0].flops, rel=0.001)
    assert usage.serving([chunked]).ttft_ms > usage.serving([whole]).ttft_ms
    assert step_shares(chunked, usage)[0].title == "A context step for 512 tokens of one 16,384-token prompt"


def test_draft_tokens_widen_a_step_and_the_accepted_ones_shorten_the_answer():
    usage = replace(USAGE, concurrency=1)
    plain, drafting = defined(), defined(speculative_config=NGRAM)
    assert usage.times(drafting)[1].flops == pytest.approx(4 * usage.times(plain)[1].flops, rel=0.02)
    none, two, assumed = (replace(usage, acceptance_length=n).serving([drafting]) for n in (1, 2, None))
    assert none.tpot_ms == pytest.approx(2 * two.tpot_ms, rel=0.01)
    assert "2.53 tokens. That is assumed" in assumed.notes[0] and "assumed" not in two.notes[0]
    with pytest.raises(InputError, match="at most 4 tokens"):
        replace(usage, acceptance_length=4.5).serving([drafting])


@pytest.mark.parametrize(
    ("speculation", "most"),
    [
        ({"decoding_type": "AUTO"}, 32),
        (NGRAM | {"max_concurrency": 2}, 2),
        (NGRAM | {"draft_len_schedule": {1: 3, 4: 0}}, 3),
    ],
)
def test_a_batch_beyond_the_drafters_limit_is_timed_as_with_no_speculation(speculation, most):
    plain, drafting = defined(disable_overlap_scheduler=True), defined(speculative_config=speculation)
    under, over = (replace(USAGE, concurrency=users) for users in (most, most + 1))
    assert under.serving([drafting]).tpot_ms < 0.8 * under.serving([plain]).tpot_ms
    assert over.serving([drafting]).tpot_ms == over.serving([plain]).tpot_ms
    assert f"none from a batch of {most + 1}." in over.serving([drafting]).notes[-1]


def test_a_drafters_shortened_draft_gains_less_and_is_verified_whole():
    server = USAGE.server([defined(speculative_config=NGRAM | {"draft_len_schedule": {1: 3, 4: 1}})])
    assert [server.tokens_per_step(batch, None) for batch in (3, 4)] == [2.53, 1.7]
    assert (server.tokens_per_step(4, 3), server.generating(4, 100).drafts) == (2, 3)


def test_within_the_model_a_schedule_names_last_batches_and_the_draft_model_then_rests(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE | {"num_hidden_layers": 1}))
    own = {"decoding_type": "DraftTarget", "max_draft_len": 3, "speculative_model": str(tmp_path)}
    server = USAGE.server([defined(speculative_config=own | {"draft_len_schedule": {4: 3, 8: 1}})])
    loads = [server.generating(batch, 100) for batch in (4, 5, 8, 9)]
    assert [load.drafts for load in loads] == [3, 1, 1, 0]
    modules = [server.stages[0].modules(B200, load) for load in loads]
    three, one, _, none = (
        sum(x.ms for path, x in times.items() if path.startswith("draft_model")) for times in modules
    )
    assert three > 2 * one > none == 0


def test_a_step_has_the_bound_of_its_tree_of_modules():
    network = defined(EXPERTS, {"tp_size": 8, "ep_size": 8}, enable_attention_dp=True, cuda_graph_config=None)
    usage = replace(USAGE, input_len=2000)
    for step, time in zip(timed_steps(network, usage), usage.times(network), strict=True):
        entries = step.breakdown.entries
        assert time.parts == pytest.approx({x: sum(e.amount for e in entries if e.bound == x) for x in time.parts})
        assert step.shares.bound == step.breakdown.tree.bound


@pytest.mark.parametrize(
    ("cache", "more"),
    [
        ({"max_tokens": 500}, "a higher kv_cache_config.max_tokens"),
        ({"max_gpu_total_bytes": 10**8}, "a higher kv_cache_config.max_gpu_total_bytes"),
        ({"free_gpu_memory_fraction": 0.001}, "a higher kv_cache_config.free_gpu_memory_fraction"),
        ({"max_tokens": 10**9}, "more ranks"),
    ],
)
def test_a_short_cache_is_put_down_to_the_key_that_caps_it(cache, more):
    result = check(DENSE | {"max_position_embeddings": 2**24}, gpu="B200", config={"kv_cache_config": cache})
    [short] = [found for found in result.findings if found.code == "kv-cache-short"]
    assert short.fix.endswith(f"or {more}.") and ("capped by" in short.message) == (more != "more ranks")


def test_the_experts_back_end_chooses_their_curve_and_an_unmeasured_one_is_named():
    def generation(backend):
        network = defined(EXPERTS, {"quant_algo": "NVFP4"}, moe_config={"backend": backend})
        return step_shares(network, replace(USAGE, concurrency=1))[1]

    cutlass, trtllm, cute = map(generation, ("CUTLASS", "TRTLLM", "CUTEDSL"))
    assert trtllm.ms <= cutlass.ms and trtllm.modules != cutlass.modules
    assert "never measured: NVFP4 CUTEDSL experts" in cute.caveat and "never" not in cutlass.caveat


def test_the_all_to_all_sends_a_token_only_to_its_experts_ranks():
    network = defined(EXPERTS, {"tp_size": 8, "ep_size": 8}, enable_attention_dp=True)
    [timer] = USAGE.server([network]).stages
    blocks, ways, top_k = 2, 2, 2
    sent = blocks * ways * top_k * 16 * 8192 * 2 * 7 / 8
    assert timer.step(B200, Workload.generation(16, 100)).wire_bytes == pytest.approx(sent)


def test_a_pair_is_held_back_by_too_few_prefill_workers_and_by_its_transfer():
    server = USAGE.server([defined()])

    def pair(prefill_count, cache_bytes=1e6):
        return estimate_pair(Workers(server, prefill_count, cache_bytes), Workers(server, 1, 1e6), 8000, 8, 32)

    needed = pair(1).prefill_per_decode
    assert needed > 4
    assert pair(2).tokens_per_second == pytest.approx(2 * pair(1).tokens_per_second)
    assert pair(1).ttft_ms > pair(2).ttft_ms
    slow, quick = pair(200, 4e9), pair(200)
    assert slow.transfer_ms == pytest.approx(100)  # Through one adapter of 50 GB/s, at 80%.
    assert slow.ttft_ms - quick.ttft_ms == pytest.approx(slow.transfer_ms, rel=0.1)


def test_sparse_attention_has_curves_of_its_own_and_only_its_indexer_grows_with_the_cache():
    model = {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32", "num_hidden_layers": 1}
    model |= {"dtype": "bfloat16", "vocab_size": 1024, "index_topk": 2048}
    server = USAGE.server([defined(model)])
    timer, loads = server.stages[0], [Workload.generation(64, cached) for cached in (1024, 4096, 65536)]
    attention, indexer = (
        [timer.modules(B200, load)[f"model.layers.0.{name}"].ms for load in loads]
        for name in ("self_attn", "self_attn.indexer")
    )
    assert attention[0] < attention[1] == attention[2]
    assert indexer[0] < indexer[1] < indexer[2] / 4
    assert timer.step(B200, loads[2]).unmeasured == ()
    assert "FP8 token selection on L40S" in timer.step(GPUS["L40S"], loads[2]).unmeasured
    assert server.unmeasured(1000, 200, 16) == ["requests under sparse attention"]
