"""A prefill and decode pair: each worker in its role, the transfer between them, and upstream's file."""

import json

import pytest
import yaml
from definitions import DELTA_RULE, DENSE, LATENT, needs_transformers

import trtllm_lens
from trtllm_lens.cli.main import trtllm_lens as main

pytestmark = needs_transformers

NIXL = {"cache_transceiver_config": {"backend": "NIXL"}}
PYTHON = {"cache_transceiver_config": {"backend": "NIXL", "transceiver_runtime": "PYTHON"}}
MTP = {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 1}}
WITH_MTP = LATENT | {"num_nextn_predict_layers": 1}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(config=DENSE):
        (tmp_path / "model").mkdir(exist_ok=True)
        (tmp_path / "model/config.json").write_text(json.dumps(config))
        return "model"

    return write


@pytest.fixture
def pair(model):
    def check(prefill, decode, config=DENSE, **flags):
        flags = {"gpu": "H100", "max_batch_size": 8} | flags
        return trtllm_lens.check(model(config), prefill_config=prefill, decode_config=decode, **flags)

    return check


def faults(result):
    return [finding for finding in result.findings if finding.severity != "note"]


def cache(**options):
    return {"kv_cache_config": options}


def test_a_sound_pair_passes_and_gives_the_bytes_that_move(pair):
    result = pair(NIXL, NIXL | {"tensor_parallel_size": 2}, prefill_count=3)
    data = result.to_dict()
    assert faults(result) == [] and result.fit.fits
    assert data["link"]["bytes_per_token"] == 4 * 2 * 2 * 64 * 2  # Blocks, K and V, heads, their size, bfloat16.
    assert [(worker["count"], worker["gpus"]) for worker in data["workers"].values()] == [(3, 3), (1, 2)]
    assert json.loads(json.dumps(data)) == data


def test_each_decode_rank_receives_a_whole_latent_unless_attention_is_data_parallel(pair):
    split, apart = (
        pair(NIXL, NIXL | {"tensor_parallel_size": 4, "enable_attention_dp": dp}, LATENT).pair.link
        for dp in (False, True)
    )
    assert apart.bytes_per_token == 4 * 576 * 2 and split.bytes_per_token == 4 * apart.bytes_per_token


def test_the_stages_of_a_pipeline_add_up_and_a_recurrent_state_moves_too(pair):
    whole, staged = (pair(NIXL | {"pipeline_parallel_size": n}, NIXL, DELTA_RULE) for n in (1, 2))
    assert whole.pair.link == staged.pair.link and whole.pair.link.bytes_per_request > 0 and staged.ok


@pytest.mark.parametrize(
    ("prefill", "decode", "said", "fix"),
    [
        ({}, {}, "the prefill worker and the decode worker", "backend: DEFAULT"),
        (NIXL, {}, "for the decode worker", "backend: NIXL"),
        (NIXL, {"cache_transceiver_config": {"backend": "UCX"}}, "NIXL on the prefill worker and UCX", "backend: NIXL"),
        (NIXL, PYTHON, "CPP on the prefill worker and PYTHON", "transceiver_runtime: PYTHON on the prefill"),
        (NIXL | cache(dtype="fp8"), NIXL, "FP8 on the prefill worker and bfloat16", "dtype: fp8 on the decode"),
        (PYTHON, PYTHON | cache(dtype="fp8"), "bfloat16 on the prefill worker and FP8", "dtype: fp8 on the prefill"),
        (NIXL, NIXL | cache(tokens_per_block=64), "32 on the prefill worker and 64", "tokens_per_block: 32"),
        (NIXL, NIXL | {"model_kwargs": {"num_hidden_layers": 2}}, "has 4 blocks", "the same model"),
    ],
)
def test_a_pair_that_cannot_exchange_its_cache_is_one_error(pair, prefill, decode, said, fix):
    (error,) = faults(pair(prefill, decode))
    assert (error.code, error.severity) == ("cache-transfer", "error") and said in error.message and fix in error.fix


def test_only_the_python_transceiver_takes_mtp_on_one_side(pair):
    (error,) = faults(pair(NIXL, NIXL | MTP, WITH_MTP))
    assert "4 blocks on the prefill worker and 5" in error.message and "speculative_config" in error.fix
    one_sided, both = pair(PYTHON, PYTHON | MTP, WITH_MTP), pair(NIXL | MTP, NIXL | MTP, WITH_MTP)
    assert faults(one_sided) == faults(both) == []
    assert one_sided.pair.link.bytes_per_token * 5 == both.pair.link.bytes_per_token * 4


def test_the_compiled_transceiver_needs_a_power_of_two(pair):
    six = DENSE | {"num_attention_heads": 12, "num_key_value_heads": 6, "hidden_size": 768}
    six |= {"intermediate_size": 768, "vocab_size": 768}
    (error,) = faults(pair(NIXL, NIXL | {"tensor_parallel_size": 3}, six))
    assert "On the decode worker: tp_size is 3" in error.message
    assert faults(pair(PYTHON, PYTHON | {"tensor_parallel_size": 3}, six)) == []


def test_a_recurrent_state_moves_only_in_a_release_whose_transceiver_takes_it(pair):
    plain = NIXL | cache(enable_block_reuse=False)
    hybrid = DELTA_RULE | {"linear_conv_kernel_dim": 4, "full_attention_interval": 4}
    old, doubtful, new = (pair(plain, plain, hybrid, release=f"1.3.0rc{number}") for number in (3, 10, 18))
    found = [[x.severity for x in faults(result) if "recurrent state" in x.message] for result in (old, doubtful, new)]
    assert found == [["error"], ["warning"], []]
    assert old.pair.link.bytes_per_request == 0 < new.pair.link.bytes_per_request


def test_flash_mla_gives_both_workers_one_page_size(pair):
    hopper, blackwell = (pair(NIXL | cache(tokens_per_block=64), NIXL, LATENT, gpu=gpu) for gpu in ("H200", "B200"))
    assert faults(hopper) == [] and hopper.pair.link.tokens_per_block == 64
    assert "64 on the prefill worker and 32" in faults(blackwell)[0].message


def test_an_early_release_refuses_a_prefill_worker_with_overlap_and_reuse(pair):
    (error,) = faults(pair(NIXL, NIXL, release="1.3.0rc3"))
    assert "On the prefill worker" in error.message and "disable_overlap_scheduler" in error.fix
    assert pair(NIXL | {"disable_overlap_scheduler": True}, NIXL, release="1.3.0rc3").ok


def test_only_the_prefill_worker_has_a_limit_on_the_prompt(pair, model):
    short = NIXL | {"max_num_tokens": 64}
    result = pair(short, short, input_len=1000, output_len=100, concurrency=4)
    (warning,) = faults(result)
    assert warning.code == "prompt-limit" and warning.message.startswith("On the prefill worker")
    assert result.pair.time.ttft_ms > result.pair.time.transfer_ms > 0
    alone = trtllm_lens.check(model(), config=short, server_role="GENERATION")
    assert not {"prompt-limit", "flag-no-effect"} & {finding.code for finding in alone.findings}


def test_the_transfer_buffers_are_counted(pair):
    sized = {"cache_transceiver_config": {"backend": "UCX", "max_tokens_in_buffer": 1024}}
    for options, size in ((sized, 2 * (1024 + 32) * 2048), (NIXL, 1 << 30), (PYTHON, None)):
        parts = {part.name: part.bytes for part in pair(options, options).decode.memory[0].parts}
        assert parts.get("transfer buffers") == size


ROUTER = {
    "hostname": "localhost",
    "backend": "pytorch",
    "context_servers": {"num_instances": 2, "urls": ["a:1", "b:1"], "router": {"type": "round_robin"}},
    "generation_servers": {"urls": ["c:1"]},
}
WHOLE = ROUTER | NIXL | {"model": "model", "free_gpu_memory_fraction": 0.25}


@pytest.fixture
def serve(model, tmp_path, capsys):
    def run(written, *words):
        model()
        (tmp_path / "disagg.yaml").write_text(yaml.safe_dump(written))
        (tmp_path / "worker.yaml").write_text(yaml.safe_dump(NIXL))
        status = main(["trtllm-serve", "disaggregated", "-c", "disagg.yaml", "--gpu", "H100", *words])
        return status, *capsys.readouterr()

    return run


def test_upstreams_file_gives_one_page_and_each_workers_ranks(serve, tmp_path):
    status, text, _ = serve(WHOLE, "--output_dir", "out", "-t", "60", "-s", "context_first", "--no-telemetry")
    assert status == 0 and "2 prefill and 1 decode workers on 3 GPUs" in text and "--server_start_timeout" in text
    page = (tmp_path / "out/index.html").read_text()
    assert "2 KiB a token" in page and 'href="prefill/index.html"' in page and 'href="decode/index.html"' in page
    saved = trtllm_lens.check(tmp_path / "out/decode").ranks[0].review.deployment
    assert (saved.role, saved.cache.fraction) == ("decode", 0.25)
    assert serve(WHOLE, "--output_dir", "out")[0] == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["decode", "index.html", "pair.svg", "prefill"]


def test_a_routers_file_gives_the_counts_for_the_workers_own_files(serve):
    status, text, _ = serve(
        ROUTER, "model", "--prefill_config", "worker.yaml", "--decode_config", "worker.yaml", "--json"
    )
    assert status == 0 and [worker["count"] for worker in json.loads(text)["workers"].values()] == [2, 1]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        (ROUTER, "context_servers of disagg.yaml names no model"),
        (ROUTER | {"model": "model"}, "Add --prefill_config FILE"),
        (NIXL, "no context_servers and no generation_servers"),
        (WHOLE | {"generation_servers": {"num_instances": 2, "urls": ["c:1"]}}, "has 1 urls, and num_instances is 2"),
        (WHOLE | {"generation_servers": {"num_instances": 0}}, "of disagg.yaml has no instance"),
        (WHOLE | {"generation_servers": {"num_instances": -1}}, "num_instances in generation_servers of disagg.yaml"),
        (WHOLE | {"generation_servers": {"backend": "trt"}}, "set backend to different values"),
        (WHOLE | {"generation_servers": {"max_batch_size": "a"}}, "generation_servers of disagg.yaml: max_batch_size"),
        (WHOLE | {"generation_servers": [1]}, "generation_servers of disagg.yaml"),
    ],
)
def test_a_bad_file_gets_one_error_that_names_its_place(serve, written, said, tmp_path):
    status, _, error = serve(written)
    assert status == 2 and said in error and not (tmp_path / "serve_outputs").exists()
