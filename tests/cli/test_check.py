import json

import pytest
from checking import LLAMA_7B, check, check_words
from small_models import run_command, small_llama, write_model
from sparse_checkpoints import write_checkpoint

from trtllm_lens import BuildConfig, BuildError, parallel_build
from trtllm_lens.backends.tensorrt.config.effects import with_reason
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.cli.main import trtllm_build, trtllm_lens
from trtllm_lens.releases import FIRST_RELEASE
from trtllm_lens.spec.notes import Note

OVERRIDDEN = "--reduce_fusion enable"


def dry_run(folder, *flags, **model):
    words = ["--model_config", write_model(folder / "model", **model), "--output_dir", folder / "out", "--dry-run"]
    return trtllm_build([*map(str, words), "--workers", "1", *flags])


def test_the_json_has_findings_and_a_memory_entry_for_each_rank():
    answer = check(small_llama(tp_size=2), "--max_seq_len 4096")
    assert {"code", "severity", "module", "message", "fix"} <= answer.only("sequence-too-long").keys()
    assert [(entry["rank"], entry["kv_bytes_per_token"]) for entry in answer.data["memory"]] == [(0, 2048), (1, 2048)]
    assert answer.memory["weights_bytes"] > 0 and answer.memory["estimates"] == ["activation_bytes"]


@pytest.mark.parametrize(
    ("flags", "status", "errors"),
    [
        (OVERRIDDEN, 0, []),
        (f"{OVERRIDDEN} --strict", 1, ["flag-overridden"]),
        (f"{OVERRIDDEN} --strict --ignore flag-overridden", 0, []),
        ("--strict --strip_plan --weight_streaming --max_input_len 512 --gather_generation_logits", 0, []),
        ("--tokens_per_block 48 --pp_size 3 --ignore blocks-lost", 1, ["tokens-per-block"]),
        ("--tokens_per_block 48 --pp_size 3 --ignore blocks-lost,tokens-per-block", 0, []),
        ("--pp_size 8 --ignore too-many-stages", 1, ["too-many-stages"]),
    ],
)
def test_strict_and_ignore_decide_the_exit_status(flags, status, errors):
    answer = check(small_llama(), flags)
    assert (answer.status, answer.codes("error")) == (status, errors)


@pytest.mark.parametrize(
    ("words", "told", "code"),
    [
        ([], "--model_config", "bad-input"),
        (["nowhere"], "nowhere", "not-found"),
        (["no/where.json"], "where.json", "not-found"),
        (["--model_config", "MODEL", "--ignore", "head-sise"], "Did you mean head-size?", "bad-input"),
        (["--model_config", "MODEL", "--gpu", "Voodoo"], "A100-80GB", "bad-input"),
        (["MODEL", "--model_config", "MODEL"], "Give one of them", "bad-input"),
        (["MODEL", "--max_batch_sise", "4"], "--max_batch_size", "usage"),
        (["rank0.json", "--max_batch_size", "4"], "--max_batch_size", "bad-input"),
        (["OTHER"], "NoSuchModel", "unsupported"),
    ],
)
def test_bad_input_is_one_message_and_with_json_a_refusal(tmp_path, capsys, words, told, code):
    models = {"MODEL": write_model(tmp_path), "OTHER": write_model(tmp_path / "other", architecture="NoSuchModel")}
    words = ["check", *(str(models.get(word, word)) for word in words)]
    assert trtllm_lens(words) == 2
    captured = capsys.readouterr()
    assert not captured.out and told in captured.err and captured.err.count("\n") == 1
    assert trtllm_lens([*words, "--json"]) == 2
    refusal = {"format": "trtllm-lens-refusal", "version": 1, "code": code, "message": captured.err[7:-1]}
    assert json.loads(capsys.readouterr().out) == refusal


def test_a_check_writes_nothing_and_tells_each_remark_once(tmp_path):
    model = write_model(tmp_path / "model")
    done = run_command("trtllm-lens", "check", "--model_config", model, *OVERRIDDEN.split(), cwd=tmp_path)
    assert done.returncode == 0 and (done.stdout + done.stderr).count("reduce_fusion is disabled") == 1
    assert done.stdout.endswith("No errors, 1 warning.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_an_override_by_another_front_end_gets_its_reason():
    note = Note("reduce_fusion", "overridden", "It builds with reduce_fusion disable.")
    assert with_reason(note, small_llama(), FIRST_RELEASE).message.startswith(
        "It builds with reduce_fusion disable: tp_size is 1"
    )
    assert with_reason(note, small_llama(tp_size=2), FIRST_RELEASE) == note


def test_a_dry_run_with_errors_still_draws_and_marks_the_faulty_layer(tmp_path, capsys):
    assert dry_run(tmp_path, "--visualize-network", "--tokens_per_block", "48") == 1
    assert "[tokens-per-block]" in capsys.readouterr().out
    marked = [line for line in (tmp_path / "out" / "rank0.dot").read_text().splitlines() if "tokens-per-block" in line]
    assert len(marked) == 1 and "GPTAttention" in marked[0]
    assert dry_run(tmp_path, "--visualize-network", "--tokens_per_block", "48", "--ignore", "tokens-per-block") == 0
    assert "tokens-per-block" not in (tmp_path / "out" / "rank0.svg").read_text()


def test_a_dry_run_a_check_and_the_saved_networks_give_one_answer(tmp_path, capsys):
    flags = ["--quant_algo", "W4A16_AWQ", "--group_size", "32", "--max_seq_len", "1024", "--gpu", "L4"]
    flags += ["--release", "0.17.0.dev"]
    assert dry_run(tmp_path, "--visualize-network", "--json", *flags, tp_size=2) == 1
    built = json.loads(capsys.readouterr().out)
    assert check(small_llama(tp_size=2), " ".join(flags)).data == built
    saved = check_words(tmp_path / "out", "--gpu", "L4").data
    assert [saved[key] for key in ("findings", "memory", "gpu")] == [
        built[key] for key in ("findings", "memory", "gpu")
    ]


def test_a_dry_run_with_no_network_prints_json_too(tmp_path, capsys):
    assert dry_run(tmp_path, "--json", tp_size=3) == 1
    assert json.loads(capsys.readouterr().out)["findings"][0]["code"] == "heads-not-divisible"


def test_a_checkpoint_with_another_vocabulary_is_an_error(tmp_path):
    write_checkpoint(tmp_path, PretrainedConfig.from_dict({**LLAMA_7B, "vocab_size": 32016}))
    assert check_words("--checkpoint_dir", tmp_path, "--strict").status == 0
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_7B))
    answer = check_words("--checkpoint_dir", tmp_path)
    assert answer.status == 1 and set(answer.codes()) == {"checkpoint-shape"}
    assert "32016" in answer.data["findings"][0]["message"] and "32000" in answer.data["findings"][0]["message"]


def test_the_python_interface_raises_errors_once_the_files_are_written(tmp_path):
    settings = BuildConfig(dry_run=True, visualize_network=True)
    with pytest.raises(BuildError, match="3 of the 4") as raised:
        parallel_build(small_llama(pp_size=3), settings, tmp_path, release="0.17.0.dev")
    assert raised.value.code == "blocks-lost" and (tmp_path / "rank2.svg").exists()


def test_saved_networks_are_checked_without_tensorrt(tmp_path):
    dry_run(tmp_path, "--visualize-network", "--tokens_per_block", "48")
    code = (
        "import sys; sys.modules.update(tensorrt=None, tensorrt_rtx=None)\n"
        "from trtllm_lens.cli.main import trtllm_lens\n"
        f"sys.exit(trtllm_lens(['check', {str(tmp_path / 'out')!r}, '--gpu', 'L4']))"
    )
    done = run_command("python", "-c", code)
    assert done.returncode == 1 and "32 or 64 would pass these checks" in done.stdout, done.stderr
