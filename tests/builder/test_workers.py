import os
import signal

import pytest
from small_models import BIN, contents, run_command, write_model

from trtllm_lens.builder.workers import run_ranks
from trtllm_lens.errors import BuildError, InternalError

needs_mpi = pytest.mark.skipif(not (BIN / "mpiexec").exists(), reason="the mpich extra is not installed")


def dry_run(config, out):
    return ["--model_config", config, "--output_dir", out, "--dry-run", "--visualize-network"]


def under_mpi(processes, *words):
    return run_command("mpiexec", "-n", processes, BIN / "trtllm-build", *words)


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    config = write_model(folder, tp_size=2, pp_size=2)
    assert run_command("trtllm-build", *dry_run(config, folder / "out"), "--workers", 1).returncode == 0
    return config, contents(folder / "out")


def test_workers_write_the_same_bytes_as_a_serial_run(serial, tmp_path):
    config, expected = serial
    assert run_command("trtllm-build", *dry_run(config, tmp_path), "--workers", 3).returncode == 0
    assert contents(tmp_path) == expected


@needs_mpi
@pytest.mark.parametrize("processes", [2, 5])
def test_mpi_writes_the_same_bytes_and_one_summary(serial, tmp_path, processes):
    config, expected = serial
    done = under_mpi(processes, *dry_run(config, tmp_path))
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path) == expected
    assert done.stdout.count("Front end") == 1


@needs_mpi
@pytest.mark.parametrize(
    ("flags", "code"), [("--tokens_per_block 48", "tokens-per-block"), ("--tp_size 3", "heads-not")]
)
def test_mpi_tells_a_finding_once_and_fails(serial, tmp_path, flags, code):
    done = under_mpi(2, *dry_run(serial[0], tmp_path), *flags.split())
    assert done.returncode == 1 and (done.stdout + done.stderr).count(f"[{code}") == 1


@pytest.mark.parametrize("launcher", ["workers", pytest.param("mpi", marks=needs_mpi)])
def test_a_rank_that_fails_is_named(serial, tmp_path, launcher):
    (tmp_path / "rank3.svg").mkdir()
    (tmp_path / "dry_run_rank3.svg").mkdir()
    words = dry_run(serial[0], tmp_path)
    done = under_mpi(2, *words) if launcher == "mpi" else run_command("trtllm-build", *words, "--workers", 2)
    assert done.returncode != 0
    assert done.stderr.count("rank 3:") == 1 and "Traceback" not in done.stderr
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


def test_a_launcher_of_another_mpi_library_is_refused(serial, tmp_path):
    done = run_command("trtllm-build", *dry_run(serial[0], tmp_path), env={**os.environ, "OMPI_COMM_WORLD_SIZE": "2"})
    assert done.returncode == 2 and "mpi4py" in done.stderr


def killing_rank_2(folder, times):
    code = (
        "import os, tempfile\n"
        "from trtllm_lens.builder.workers import run_ranks\n"
        "def work(ranks):\n"
        "    for rank in ranks:\n"
        f"        if rank == 2 and len(os.listdir()) < {times}:\n"
        "            tempfile.mkdtemp(dir='.')\n"
        f"            os.kill(os.getpid(), {signal.SIGKILL:d})\n"
        "        yield rank * 10\n"
        "print(sorted(outcome.result for outcome in run_ranks(work, range(4), 2)))"
    )
    return run_command("python", "-c", code, cwd=folder)


def test_the_ranks_of_a_worker_that_dies_go_to_a_fresh_one(tmp_path):
    assert killing_rank_2(tmp_path, 1).stdout == "[0, 10, 20, 30]\n"


def test_a_rank_that_kills_its_worker_twice_is_our_own_failure(tmp_path):
    error = killing_rank_2(tmp_path, 2).stderr.splitlines()[-1]
    assert "InternalError: rank 2: Its worker process died twice" in error and "signal 9" in error


def failing_at_rank_1(error):
    def work(ranks):
        for rank in ranks:
            if rank == 1:
                raise error
            yield rank

    return list(run_ranks(work, range(3), 1))


def test_the_ranks_after_a_failure_are_still_built():
    outcomes = failing_at_rank_1(BuildError("No."))
    assert [outcome.result for outcome in outcomes] == [0, None, 2]
    assert "No." in str(outcomes[1].error)


def test_an_unexpected_exception_is_our_own_failure():
    with pytest.raises(InternalError, match="rank 1: Unexpected KeyError") as caught:
        failing_at_rank_1(KeyError("No."))
    assert caught.value.exit_status == 2
