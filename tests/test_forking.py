import sys

import pytest
from small_models import run_command, write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import os, pathlib, pickle, signal, time
from trtllm_lens.files import exclusive
from trtllm_lens.forking import ForkedText
parent = os.getpid()
def where():
    return "here" if os.getpid() == parent else "in the copy"
"""


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("print(ForkedText(where))", "in the copy"),
        ("print(pickle.loads(pickle.dumps(ForkedText(where))))", "in the copy"),
        ("print(len(str(ForkedText(lambda: 'é' * 10**6))))", "1000000"),
        ("print(ForkedText(lambda: where() if os.getpid() == parent else os.kill(os.getpid(), 9)))", "here"),
        ("print(ForkedText(lambda: where() if os.getpid() == parent else 1 / 0))", "here"),
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(ForkedText(where))", "in the copy"),
    ],
)
def test_the_text_comes_from_the_copy_or_else_from_this_process(tmp_path, program, printed):
    done = run_command("python", "-c", PRELUDE + program, cwd=tmp_path)
    assert (done.stdout, done.stderr) == (f"{printed}\n", "")


LOCKING = """
def work():
    pathlib.Path("started").touch()
    while not os.path.exists("done"):
        time.sleep(0.01)
    return where()
with exclusive(pathlib.Path()):
    text = ForkedText(work)
while not os.path.exists("started"):
    time.sleep(0.01)
try:
    with exclusive(pathlib.Path()):
        pass
finally:
    pathlib.Path("done").touch()
print(text)
"""


def test_the_copy_does_not_keep_the_output_folder_locked(tmp_path):
    assert run_command("python", "-c", PRELUDE + LOCKING, cwd=tmp_path).stdout == "in the copy\n"


def test_a_spare_core_changes_no_file(tmp_path):
    line = ["--model_config", str(write_model(tmp_path / "model", tp_size=2)), "--dry-run", "--visualize-network"]
    for folder, flags in (("usual", ()), ("alone", ("--workers", "1"))):
        assert run_command("trtllm-build", *line, "--output_dir", folder, *flags, cwd=tmp_path).returncode == 0
    usual, alone = ({path.name: path.read_bytes() for path in (tmp_path / x).iterdir()} for x in ("usual", "alone"))
    assert usual == alone and "index.html" in usual
