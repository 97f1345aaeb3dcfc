import sys

import pytest
from recordings import recording

from trtllm_lens.errors import Unsupported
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
