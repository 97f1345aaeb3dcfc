import json

import pytest
from definitions import DENSE, needs_transformers

from trtllm_lens.cli.main import trtllm_lens

pytestmark = needs_transformers

REQUESTS = [{"task_id": 0, "input_ids": [7] * 100, "output_tokens": 20}, {"input_ids": [7] * 300, "output_tokens": 40}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(DENSE))
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, REQUESTS * 5)))
    return tmp_path


@pytest.fixture
def bench(capsys, folder):
    def bench(line):
        """The exit status, the result, and the options of the server."""
        status = trtllm_lens(["trtllm-bench", "--model", "model", *line.split(), "--gpu", "H100", "--json"])
        result, config = json.loads(capsys.readouterr().out), folder / "bench_outputs/config.json"
        return status, result, config.exists() and json.loads(config.read_text())["build_config"]["given"]

    return bench


def test_the_dataset_gives_the_workload_and_the_limits(bench):
    status, result, options = bench("--tp 2 throughput --dataset data.jsonl --backend pytorch --warmup 0 --streaming")
    assert status == 0 and len(result["memory"]) == 2
    assert (options["max_seq_len"], options["max_batch_size"], options["max_num_tokens"]) == (340, 4096, 31744)
    assert options["enable_chunked_prefill"] and options["kv_cache_config"] == {"enable_block_reuse": False}
    assert options["cuda_graph_config"] == {"enable_padding": True, "max_batch_size": 4096}
    assert "200" in result["times"][0]["title"] and "10" in result["times"][1]["title"]
    assert any("--warmup and --streaming" in finding["message"] for finding in result["findings"])
    assert {finding["severity"] for finding in result["findings"]} == {"note"}


def test_latency_runs_one_request_and_the_file_beats_the_defaults(bench, folder):
    (folder / "options.yml").write_text("max_seq_len: 200\nkv_cache_config:\n  enable_block_reuse: true\n")
    _, result, options = bench("latency --dataset data.jsonl --extra_llm_api_options options.yml")
    assert (options["max_batch_size"], options["max_seq_len"]) == (1, 200)
    assert options["kv_cache_config"]["enable_block_reuse"]
    assert any("longest request has 340 tokens" in finding["message"] for finding in result["findings"])


@pytest.mark.parametrize(("tokens", "warned"), [(256, True), (300, False)])
def test_the_longest_prompt_is_held_against_a_step_and_not_the_mean(bench, tokens, warned):
    line = f"throughput --dataset data.jsonl --max_num_tokens {tokens} --max_batch_size 8 --disable_chunked_context"
    warnings = [found for found in bench(line)[1]["findings"] if found["severity"] == "warning"]
    assert [(x["code"], "up to 300 tokens" in x["message"]) for x in warnings] == [("prompt-limit", True)] * warned


def test_a_dataset_that_is_absent_is_not_checked(bench):
    status, result, options = bench("throughput --dataset absent.txt --max_batch_size 8 --max_num_tokens 4096")
    assert status == 0 and "times" not in result and options["max_batch_size"] == 8
    assert any("absent.txt is not on this machine" in text for text in result["not_checked"])


def test_a_dataset_from_windows_reads_as_the_clean_one(bench, folder):
    clean = bench("throughput --dataset data.jsonl --num_requests 1")
    data = folder / "data.jsonl"
    data.write_bytes(b"\xef\xbb\xbf" + data.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert bench("throughput --dataset data.jsonl --num_requests 1") == clean and clean[2]["max_seq_len"] == 120


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no request"),
        ('{"input_ids": [1], "output_tokens": 2}\n{"input_ids": [1', "line 2"),
        ('{"input_ids": [1]}', "output_tokens"),
        ('{"output_tokens": 2}', "no input_ids and no prompt"),
    ],
)
def test_a_bad_dataset_is_one_error(bench, folder, content, words):
    (folder / "data.jsonl").write_text(content)
    status, result, _ = bench("throughput --dataset data.jsonl")
    assert status == 2 and "data.jsonl" in result["message"] and words in result["message"]


@pytest.mark.parametrize(
    ("line", "words"),
    [("build", "trtllm-build"), ("throughput --engine_dir out", "built engine"), ("speed", "speed is no mode")],
)
def test_what_has_no_dry_run_says_what_to_do(bench, line, words):
    status, result, _ = bench(line)
    assert status == 2 and words in result["message"]
