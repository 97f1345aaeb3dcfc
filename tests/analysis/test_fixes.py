"""A fix that names flags is applied as a user would apply it, and checked again."""

import functools
import random
import re

import pytest
from checking import check, published
from small_models import small_llama

SETTING = r"(?:--[a-z0-9_]+|tp_size|pp_size|moe_ep_size|group_size|dtype)"
VALUE = r"(?:\d+|enable|disable|auto|continuous|paged|b?float16)\b"
NAMED = re.compile(rf"({SETTING}) ({VALUE}(?:(?:, | or ){VALUE})*)")

SMALL = small_llama(num_hidden_layers=2)
MODELS = [
    SMALL,
    small_llama(num_hidden_layers=3, intermediate_size=1408, dtype="bfloat16"),
    small_llama(num_hidden_layers=2, hidden_size=768, num_attention_heads=12, num_key_value_heads=6),
    {**SMALL, "head_size": 120},
    {**SMALL, "architecture": "MixtralForCausalLM", "hidden_act": "swiglu", "moe": {"num_experts": 4, "top_k": 2}},
    {**SMALL, "architecture": "GemmaForCausalLM", "hidden_act": "gelu", "num_key_value_heads": 2},
    {**SMALL, "architecture": "Phi3ForCausalLM", "num_key_value_heads": 8},
]
CHOICES = [
    ["--release 0.18", "--release 1.2", "--release 1.3.0rc3"],
    ["--tp_size 2", "--tp_size 3", "--tp_size 4", "--pp_size 2", "--tp_size 2 --pp_size 2"],
    ["--quant_algo FP8", "--quant_algo W8A16", "--quant_algo W4A16_AWQ", "--quant_algo W4A16_GPTQ --group_size 32"],
    ["--kv_cache_quant_algo INT8", "--kv_cache_quant_algo FP8", "--dtype float32", "--gemm_plugin bfloat16"],
    ["--use_paged_context_fmha enable", "--use_fp8_context_fmha enable", "--context_fmha disable"],
    ["--tokens_per_block 48", "--kv_cache_type continuous", "--reduce_fusion enable --user_buffer enable"],
    ["--max_seq_len 9000", "--max_input_len 2000 --max_num_tokens 1024", "--max_beam_width 8", "--max_batch_size 16"],
    ["--max_num_tokens 4194304", "--speculative_decoding_mode lookahead_decoding --max_draft_len 3"],
]
GPUS = ["T4", "A10G", "H100", "0.9GB:sm89", "1.2GB:sm90", "RTX-5090", "B200"]


def offers(fix):
    """Each set of flags that a fix offers."""
    if fix.startswith(("No other", "Add --release")):
        return
    for phrase in re.split(r", or |\. ", fix):
        named = [(f"--{name.lstrip('-')}", re.split(r", | or ", values)) for name, values in NAMED.findall(phrase)]
        if len(named) == 1:
            yield from (f"{named[0][0]} {value}" for value in named[0][1])
        elif named:
            yield " ".join(f"{name} {values[0]}" for name, values in named)


def kinds(answer, *severities):
    found = [finding for finding in answer.data["findings"] if finding["severity"] in severities]
    return {finding["message" if finding["code"] == "gpu-lacks-kernel" else "code"] for finding in found}


def broken_promises(model, flags):
    """The offers that were applied, and those of them that did not hold."""
    before, applied, broken = check(model, flags), [], []
    check_with = functools.cache(lambda offer: check(model, f"{flags} {offer}"))
    for finding in before.data.get("findings", ()):
        for offer in offers(finding["fix"]):
            after = check_with(offer)
            assert after.status != 2, (flags, offer, after.data)
            applied.append(offer)
            if finding["code"] == "flag-conflict":  # It stopped the build, and so hid whatever else is wrong.
                fails = finding["fix"] in [found["fix"] for found in after.data["findings"]]
            else:
                stays = {finding["code"], finding["message"]} & kinds(after, "error", "warning")
                fails = stays or kinds(after, "error") - kinds(before, "error")
            if fails:
                broken.append((flags, finding["code"], finding["fix"], offer, after.data.get("findings", after.data)))
    return applied, broken


def draw(seed):
    chance = random.Random(seed)
    flags = [chance.choice(options) for options in CHOICES if chance.random() < 0.4]
    gpu = [f"--gpu {chance.choice(GPUS)}"] * (seed % 2)
    return chance.choice(MODELS), " ".join(flags + gpu)


@pytest.mark.parametrize("seeds", [range(0, 24, 2), range(1, 24, 2)], ids=["without a GPU", "with one"])
def test_applying_a_fix_removes_its_finding_and_adds_no_error(seeds):
    results = [broken_promises(*draw(seed)) for seed in seeds]
    assert [promise for _, broken in results for promise in broken] == []
    assert sum(len(applied) for applied, _ in results) >= 8


NARROW = published(2048, 16, 8, 11008, num_hidden_layers=4)
FEW = "--max_batch_size 8 --max_num_tokens 2048 --max_seq_len 256"


def gpu_between(model, flags, fitting, too_large):
    """A GPU that holds the first layout and not the second."""
    needs = [
        check(model, f"{flags} {layout} --gpu H100").data["gpu"]["needed_bytes"] for layout in (fitting, too_large)
    ]
    assert needs[0] < needs[1]
    return f"--gpu {sum(needs) / 2**31:.3f}GB:sm90"


@pytest.mark.parametrize(
    ("blocks", "flags", "code", "fitting", "too_large", "fix"),
    [
        (
            4,
            "--quant_algo W8A16 --tp_size 8",
            "quantized-shard",
            "--tp_size 4",
            "--tp_size 2",
            "tp_size 4 would pass these checks",
        ),
        (11, "--pp_size 4", "blocks-lost", "--tp_size 4 --pp_size 1", "--pp_size 1", "tp_size 4 with pp_size 1 would"),
    ],
)
def test_a_layout_that_does_not_fit_the_gpu_is_not_offered(blocks, flags, code, fitting, too_large, fix):
    model, flags = {**NARROW, "num_hidden_layers": blocks}, f"{FEW} {flags}"
    flags += f" {gpu_between(model, flags, fitting, too_large)}"
    assert check(model, flags).only(code)["fix"].startswith(fix)
    applied, broken = broken_promises(model, flags)
    assert applied and not broken


def test_a_fix_that_would_run_out_of_memory_lowers_a_limit_too():
    assert (
        check(SMALL, "--gpu T4").only("gpu-lacks-kernel")["fix"].startswith("--context_fmha disable --max_batch_size")
    )
    applied, broken = broken_promises(SMALL, "--gpu T4")
    assert applied and not broken


def test_a_limit_that_does_not_drive_the_memory_is_not_offered():
    flags = "--context_fmha disable --max_batch_size 1 --max_input_len 32256 --max_seq_len 32768 --gpu 11GB:sm75"
    fix = check({**SMALL, "max_position_embeddings": 32768}, flags).only("does-not-fit")["fix"]
    assert "--max_input_len" in fix and "max_num_tokens" not in fix and "context_fmha" not in fix


def test_a_layout_that_the_converter_cannot_write_is_not_recommended():
    llama = published(3072, 32, 32, 8192, num_hidden_layers=8)
    flags = f"{FEW} {gpu_between(llama, FEW, '--tp_size 2', '--tp_size 1')}"
    assert check(llama, flags).data["gpu"]["smallest"] == {"tp_size": 2, "pp_size": 1}
    phi = {**llama, "architecture": "Phi3ForCausalLM"}
    answer = check(phi, f"{FEW} {gpu_between(phi, FEW, '--tp_size 2', '--tp_size 1')}")
    assert answer.data["gpu"]["smallest"] is None and "tp_size" not in answer.only("does-not-fit")["fix"]
