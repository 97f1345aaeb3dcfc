import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from recordings import recording
from small_models import run_command

from trtllm_lens.errors import InternalError, Unsupported
from trtllm_lens.headless.process import MEMORY_CAP, ChildProcess


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_the_child_refuses_memory_beyond_its_cap_and_goes_on_serving():
    pytest.importorskip("torch")
    child = ChildProcess("greedy_child", [], "the model")
    with pytest.raises(Unsupported, match="more than 3 GiB of real memory"):
        child.ask(MEMORY_CAP + (1 << 28))
    with pytest.raises(Unsupported, match="Explained: negative count"):
        child.ask(-1)
    assert child.ask(100).network == recording("dense")
    child.close()


def asked(child, folder, deaths=0):
    for number in range(deaths):
        (folder / str(number)).touch()
    return child.ask({"lives": str(folder)}).details


def test_an_idle_child_outlives_ctrl_c_and_one_that_was_killed_is_replaced(tmp_path):
    child = ChildProcess("mortal_child", [], "the model")
    first = asked(child, tmp_path)
    os.kill(first, signal.SIGINT)
    assert asked(child, tmp_path) == first
    os.kill(first, signal.SIGKILL)
    second = asked(child, tmp_path)
    assert len({first, second, asked(child, tmp_path, deaths=1)}) == 3


def test_a_child_that_dies_twice_is_our_own_failure(tmp_path):
    with pytest.raises(InternalError, match=r"runs the model died twice.*signal 9") as caught:
        asked(ChildProcess("mortal_child", [], "the model"), tmp_path, deaths=2)
    assert caught.value.exit_status == 2


def test_threads_that_ask_one_child_each_get_their_own_answer():
    child = ChildProcess("echoing_child", [], "the model")
    child.ask("")
    questions = [f"{number} " * 30_000 for number in range(40)]  # Each is more than a pipe holds.
    with ThreadPoolExecutor(4) as threads:
        assert [answer.details for answer in threads.map(child.ask, questions)] == questions


FORKING = """
import gc, os, signal, threading, time
from trtllm_lens.headless.process import ChildProcess
child = ChildProcess("mortal_child", [], "the model", isolated=False)
first = child.ask({"lives": "."}).details
threading.Thread(target=child.ask, args=[{"lives": ".", "wait": 30}], daemon=True).start()
time.sleep(0.2)
if os.fork() == 0:
    signal.alarm(20)
    second = child.ask({"lives": "."}).details
    gc.collect()
    print(second != first, flush=True)
    os._exit(0)
os.wait()
os.kill(first, signal.SIGKILL)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_a_question_gets_a_child_of_its_own(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    assert run_command("python", "-c", FORKING, cwd=tmp_path, env=environment).stdout == "True\n"
