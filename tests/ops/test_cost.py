import random

import pytest

from trtllm_lens.ops import OperandRole, operator_named
from trtllm_lens.ops.cost import Argument, Invocation, NoCost, Surroundings, Workload
from trtllm_lens.ops.cost_kernels import touched_experts
from trtllm_lens.ops.cost_rules import cost_of
from trtllm_lens.ops.sizes import Dim

TOKENS = Dim(("num_tokens",))
ATTENTION = {"num_heads": 8, "num_kv_heads": 2, "head_size": 64, "attention_window_size": 10**6, "is_mla_enable": 0}


def data(*dims, dtype="bfloat16", role=OperandRole.DATA):
    return Argument(role, "", dtype, dims)


def weight(*dims, dtype="bfloat16", packed=None):
    return Argument(OperandRole.WEIGHT, "", dtype, dims, True, packed)


def cost(op, workload, inputs=(), outputs=(), around=None, **fields):
    call = Invocation(op, operator_named(op).fields(fields), tuple(inputs), tuple(outputs), around or Surroundings())
    return cost_of(call, workload)


def test_a_gemm_counts_each_packed_weight_and_reads_it_as_it_is_stored():
    inputs = [data(TOKENS, 128, dtype="uint8"), weight(512, 128, dtype="uint8", packed="fp4")]
    found = cost("trtllm.nvfp4_gemm", Workload.generation(10, 99), inputs, [data(TOKENS, 512)])
    assert (found.flops, found.kernels[0].arithmetic) == (2 * 10 * 512 * 256, "fp4")
    assert found.memory_bytes == 10 * 128 + 512 * 128 + 10 * 512 * 2


def test_attention_to_a_prompt_counts_the_pairs_under_the_mask():
    for window in (10**6, 16):
        pairs = sum(0 <= query - key < window for query in range(50) for key in range(50))
        found = cost("thop.attention", Workload.context(3, 50), **ATTENTION | {"attention_window_size": window})
        assert found.flops == 3 * pairs * 8 * 64 * 4


@pytest.mark.parametrize(
    ("fields", "tokens", "entry"),
    [
        ({}, 4000, 2 * 2 * 64 * 2),
        ({"quant_mode": 128}, 4000, 2 * 2 * 64),
        ({"attention_window_size": 2500}, 1500, 2 * 2 * 64 * 2),
        ({"sparse_mla_topk": 512}, 0, 0),
        ({"is_mla_enable": 1, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128}, 4000, 576 * 2),
    ],
)
def test_generation_reads_only_the_cache_that_it_attends_to(fields, tokens, entry):
    short, long = (cost("thop.attention", Workload.generation(3, n), **ATTENTION | fields) for n in (1000, 5000))
    assert long.memory_bytes - short.memory_bytes == 3 * tokens * entry


@pytest.mark.parametrize(("held", "tokens"), [(64, 1), (64, 8), (64, 200), (8, 4), (8, 16)])
def test_the_experts_that_are_touched_match_a_simulated_router(held, tokens):
    draw = random.Random(0)

    def busiest():
        chosen = {expert for _ in range(tokens) for expert in draw.sample(range(64), 4)}
        return max(sum(expert // held == rank for expert in chosen) for rank in range(64 // held))

    assert touched_experts(held, 64, 4, tokens) == pytest.approx(sum(busiest() for _ in range(100)) / 100, rel=0.1)


def test_one_token_reads_only_its_own_experts():
    inputs = [data(TOKENS, 1024), weight(64, 1024, 1024), weight(64, 1024, 512)]
    found = cost("trtllm.fused_moe", Workload.generation(1, 9), inputs, around=Surroundings(experts=64, top_k=2))
    assert found.flops == 2 * 2 * 3 * 512 * 1024
    assert found.memory_bytes == pytest.approx(2 * 3 * 512 * 1024 * 2, rel=0.01)


@pytest.mark.parametrize(("op", "share"), [("allreduce", 1.5), ("allgather", 3), ("reducescatter", 0.75)])
def test_a_collective_sends_its_share_of_the_data(op, share):
    found = cost(f"trtllm.{op}", Workload.context(1, 10), [data(TOKENS, 64)], group=[4, 5, 6, 7])
    assert (found.wire_bytes, found.ranks) == (share * 10 * 64 * 2, (4, 5, 6, 7))


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("trtllm.never_heard_of", [data(TOKENS, 8)]),
        ("thop.attention", [data(TOKENS, 8)]),
        ("trtllm.fused_moe", [data(TOKENS, 8), weight(4, 8, 8)]),
        ("aten.add", [data(Dim(("height",)), 8)]),
        ("aten.add", [data(None, 8)]),
    ],
)
def test_a_call_with_no_basis_has_no_cost(op, inputs):
    with pytest.raises(NoCost):
        cost(op, Workload.context(1, 10), inputs)
