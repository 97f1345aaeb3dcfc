import math

import pytest
from checking import LLAMA_7B, LLAMA_13B, LLAMA_70B, QWEN2_1B5, QWEN2_7B, check
from embedded_models import network_of, sharded
from small_models import small_llama

from trtllm_lens.analysis.review import review
from trtllm_lens.dtypes import DTYPE_BITS
from trtllm_lens.errors import InputError
from trtllm_lens.spec.gpus import GPUS, find_gpu

INT4 = "--quant_algo W4A16 --gemm_plugin auto"
UNFUSED = "--context_fmha disable --remove_input_padding disable --kv_cache_type continuous --gemm_plugin auto"


def test_llama_70b_has_exact_weights_and_kv_cache():
    network = network_of({**LLAMA_70B, **sharded(8)})
    constants = {layer.parameter: network.tensors[layer.outputs[0]] for layer in network.layers if layer.parameter}
    memory = review(network).memory
    assert memory.kv_bytes_per_token == 40_960
    assert memory.weights_bytes == sum(math.prod(t.shape) * DTYPE_BITS[t.dtype] // 8 for t in constants.values())
    assert memory.kv_bytes_at_max == 40_960 * 2048 * 4096
    assert memory.logits_bytes == 2048 * 32000 * 4


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", 4 * 2 * 4 * 64 * 2),
        ("--kv_cache_quant_algo INT8", 4 * 2 * 4 * 64),
        ("--tp_size 8", 4 * 2 * 1 * 64 * 2),  # Each rank has a copy of one KV head.
        ("--pp_size 2", 2 * 2 * 4 * 64 * 2),
        ("--kv_cache_type disabled", 0),
        (
            "--gpt_attention_plugin disable --remove_input_padding disable --kv_cache_type continuous",
            4 * 2 * 4 * 64 * 2,
        ),
    ],
)
def test_kv_bytes_follow_the_ranks_heads_blocks_and_type(flags, expected):
    assert check(small_llama(), flags).memory["kv_bytes_per_token"] == expected


@pytest.mark.parametrize(
    ("model", "flags", "logged_mebibytes"),
    [
        (QWEN2_1B5, INT4, 921.51),
        (QWEN2_7B, INT4, 1298.01),
        (LLAMA_13B, f"{UNFUSED} --max_batch_size 24 --max_input_len 2200 --max_seq_len 2300", 34128),
    ],
)
def test_the_activation_estimate_is_within_a_tenth_of_the_logs_in_the_docs(model, flags, logged_mebibytes):
    assert check(model, flags).memory["activation_bytes"] / 2**20 == pytest.approx(logged_mebibytes, rel=0.1)


def test_activations_do_not_grow_with_the_blocks():
    few, many = (check(small_llama(num_hidden_layers=n)).memory["activation_bytes"] for n in (2, 12))
    assert few == many > 0


def test_each_collective_has_its_bytes_a_token():
    first, last = check(small_llama(), "--tp_size 2 --pp_size 2").data["memory"][::3]
    moved = {(entry["collective"], entry["count"], entry["bytes_per_token"]) for entry in first["collectives"]}
    assert moved == {("AllReduce", 2, 1024), ("Send", 1, 1024)}
    assert [entry["group"] for entry in last["collectives"] if entry["collective"] == "Recv"] == [[1, 3]]


def test_the_smallest_parallelism_fits_and_the_next_smaller_does_not():
    model = {**LLAMA_13B, "num_hidden_layers": 40}
    answer = check(model, "--gpu A10G")
    assert answer.codes() == ["does-not-fit"] and answer.status == 1 and not answer.data["gpu"]["fits"]
    assert answer.data["gpu"]["smallest"] == {"tp_size": 2, "pp_size": 1}
    halved = check(model, "--gpu A10G --tp_size 2 --strict")
    assert halved.status == 0 and 4096 < halved.data["gpu"]["kv_tokens_left"] < 10 * 2**30 / (819_200 / 2)


def test_too_little_room_for_one_sequence_is_a_warning_whose_fix_clears_it():
    gpu = f"--gpu {check(LLAMA_7B, '--gpu H100').data['gpu']['needed_bytes'] / 2**30 + 0.15:.2f}GB:sm86"
    answer = check(LLAMA_7B, gpu)
    assert answer.codes() == ["kv-cache-short"]
    assert (
        "kv-cache-short" not in check(LLAMA_7B, f"{gpu} --max_seq_len {answer.data['gpu']['kv_tokens_left']}").codes()
    )


def test_without_a_gpu_those_that_would_serve_are_listed():
    answer = check(small_llama(), "--quant_algo FP8")
    assert answer.status == 0 and answer.data["gpu"] is None and answer.data["least_sm"] == 89
    assert answer.data["serving_gpus"] == ["L4", "RTX-4090", "L40S", "H100", "H200"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *((name, name) for name in GPUS),
        ("RTX 4090", "RTX-4090"),
        ("NVIDIA GeForce RTX 4090", "RTX-4090"),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB"),
        ("a100_40gb", "A100-40GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA GH200 144G HBM3e", "GH200-144GB"),
        ("NVIDIA H200 NVL", "H200-NVL"),
        ("NVIDIA B300 SXM6 AC", "B300"),
        ("NVIDIA GB200", "GB200"),
        ("NVIDIA DGX Spark", "GB10"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX-PRO-6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000-Server"),
        ("NVIDIA H100 PCIe", "H100-PCIe"),
        ("NVIDIA A100 80GB PCIe", "A100-PCIe-80GB"),
        ("NVIDIA A100-PCIE-40GB", "A100-PCIe-40GB"),
        ("L40S PCIe", "L40S"),
        ("NVIDIA H20-3e", "H20-3e"),
        ("NVIDIA Thor", "Jetson-Thor"),
        ("Jetson AGX Thor 128GB", "Jetson-Thor"),
        ("NVIDIA RTX 5880 Ada Generation", "RTX-5880-Ada"),
        ("NVIDIA GeForce RTX 5070 Ti", "RTX-5070-Ti"),
        ("NVIDIA GeForce RTX 2080 Ti", "RTX-2080-Ti"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
    ],
)
def test_a_gpu_is_found_by_any_usual_spelling(text, name):
    assert find_gpu(text).name == name


@pytest.mark.parametrize("text", ["48GB:sm89", "48GiB,sm_89", "48 GB SM89", "48:89"])
def test_a_gpu_can_be_a_size_and_an_sm(text):
    assert (find_gpu(text).memory_bytes, find_gpu(text).sm) == (48 * 2**30, 89)


@pytest.mark.parametrize(
    ("text", "words"), [("A100", "A100-40GB, A100-80GB"), ("H100-20GB", "H200"), ("", "48GB:sm89")]
)
def test_a_gpu_that_is_not_clear_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        find_gpu(text)
