"""A folder holds one run, however a run ends."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from small_models import BIN, contents, run_command, small_llama, write_model

from trtllm_lens import BuildConfig, BuildError, InputError, check, diff, outputs, parallel_build

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork, signals and /dev/full")


def draw(folder, tp_size=2, **flags):
    settings = BuildConfig(dry_run=True, visualize_network=True)
    return parallel_build(small_llama(num_hidden_layers=1), settings, folder, tp_size=tp_size, **flags)


# Each moment is before one call that changes the folder, so the test does not depend on the machine's speed.
KILLER = """
import os, shutil, signal, sys, json
from trtllm_lens import BuildConfig, parallel_build
config, root, moments = json.loads(sys.argv[1])
def run(folder):
    parallel_build(config, BuildConfig(dry_run=True, visualize_network=True), folder, max_batch_size=3)
calls, last, how = 0, -1, 0
def hook(event, _):
    global calls
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
        calls += 1
        if calls == last:
            os.kill(os.getpid(), how)
sys.addaudithook(hook)
shutil.copytree(f"{root}/old", f"{root}/new")
calls = 0
run(f"{root}/new")
total = calls
for number, (share, name) in enumerate(moments):
    shutil.copytree(f"{root}/old", f"{root}/{number}")
    if os.fork() == 0:
        calls, last, how = 0, 1 + int(share * total), getattr(signal, name)
        try:
            run(f"{root}/{number}")
        finally:
            os._exit(0)
    os.wait()
"""


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def test_a_killed_rerun_leaves_the_old_run_the_new_one_or_a_refusal(tmp_path):
    draw(tmp_path / "old", tp_size=4)
    draws = random.Random(0)
    moments = [(draws.random(), draws.choice(["SIGKILL", "SIGKILL", "SIGINT", "SIGTERM"])) for _ in range(50)]
    config = small_llama(num_hidden_layers=1, tp_size=2)
    done = run_command("python", "-c", KILLER, json.dumps([config, str(tmp_path), moments]))
    assert done.returncode == 0, done.stderr
    runs, seen = [contents(tmp_path / name) for name in ("old", "new")], {}
    for number, (_, name) in enumerate(moments):
        folder = tmp_path / str(number)
        if visible(folder) in runs:
            seen[runs.index(visible(folder))] = folder
            continue
        assert name == "SIGKILL"
        with pytest.raises(InputError, match=f"{folder} holds parts of two runs"):
            check(folder)
        seen["refused"] = folder
    assert seen.keys() == {0, 1, "refused"}
    for folder in seen.values():
        draw(folder, max_batch_size=3)
        assert contents(folder) == runs[1]


def test_readers_refuse_ranks_of_different_builds(tmp_path):
    draw(tmp_path / "a")
    draw(tmp_path / "b", gemm_plugin="auto")
    with pytest.raises(InputError, match="does not go with"):
        check([tmp_path / "a" / "rank0.json", tmp_path / "b" / "rank1.json"])
    shutil.copy(tmp_path / "b" / "rank1.json", tmp_path / "a")
    for read in (lambda: check(tmp_path / "a"), lambda: diff(tmp_path / "b", tmp_path / "a")):
        with pytest.raises(InputError, match=r"rank1\.json is of another build"):
            read()


def test_a_users_own_files_are_kept_and_the_run_is_still_read(tmp_path):
    own = {"rank0.json": b"{}", "rank1.svg": b"<svg/>", "rank0.dot": b"digraph network {}", "rank7.json": b"[]"}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    for _ in range(2):
        result = draw(tmp_path)
        assert contents(tmp_path).items() >= own.items()
    assert sorted(path.name for path in tmp_path.glob("dry_run_*")) == [f"dry_run_{name}" for name in sorted(own)[:3]]
    assert "rank1.svg was not written by a dry run and is kept" in repr(result.findings)
    assert [memory.rank for memory in check(tmp_path).memory] == [0, 1]


def test_a_run_that_fails_or_meets_another_leaves_the_last_as_it_was(tmp_path):
    draw(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(BuildError):
        draw(tmp_path, tp_size=3)
    with outputs.drafting(tmp_path, is_owner=True), pytest.raises(InputError, match="Another run is writing"):
        draw(tmp_path, gemm_plugin="auto")
    assert contents(tmp_path) == before


def test_a_full_folder_is_one_line_for_all_ranks(tmp_path):
    limited = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))\n"
    limited += "from trtllm_lens.cli.main import trtllm_build; sys.exit(trtllm_build())"
    words = ["--model_config", write_model(tmp_path, tp_size=4), "--dry-run", "--visualize-network"]
    done = run_command("python", "-c", limited, *words, "--output_dir", tmp_path / "out")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and not contents(tmp_path / "out")


@pytest.mark.parametrize("words", ["--help", "check nowhere --json", "check MODEL"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_a_full_or_closed_stdout_is_an_error_and_no_verdict(tmp_path, words, redirection):
    line = f"{BIN / 'trtllm-lens'} {words.replace('MODEL', str(write_model(tmp_path)))} {redirection}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.splitlines()[-1].startswith("error: Cannot write to standard output")


def test_workers_end_with_their_parent():
    code = (
        "import os, time\nfrom trtllm_lens.builder.workers import run_ranks\n"
        "def work(ranks):\n    print(flush=True); time.sleep(60); yield 0\n"
        "list(run_ranks(work, range(2), 2))"
    )
    parent = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
    assert parent.stdout.read(2) == b"\n\n"
    os.kill(parent.pid, signal.SIGKILL)
    started = time.monotonic()
    parent.communicate()  # The pipe ends when the last worker does.
    assert time.monotonic() - started < 50


def test_a_link_in_place_of_the_drafts_is_refused_and_its_target_kept(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.json").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / ".trtllm-lens-drafts").symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="is a link"):
        draw(tmp_path / "out")
    assert contents(tmp_path / "mine") == {"config.json": b"mine"}


def test_a_plain_kill_leaves_no_drafts(tmp_path):
    program = (
        "import pathlib, signal, sys; from trtllm_lens import outputs\n"
        "with outputs.drafting(pathlib.Path(sys.argv[1]), True): signal.raise_signal(signal.SIGTERM)"
    )
    assert run_command("python", "-c", program, str(tmp_path)).returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_sigterm_ends_a_run_whose_exit_was_caught(tmp_path):
    program = (
        "import contextlib, pathlib, signal, sys; from trtllm_lens import outputs\n"
        "with outputs.drafting(pathlib.Path(sys.argv[1]), True), contextlib.suppress(SystemExit):\n"
        "    signal.raise_signal(signal.SIGTERM)"
    )
    assert run_command("python", "-c", program, str(tmp_path)).returncode == 128 + signal.SIGTERM
