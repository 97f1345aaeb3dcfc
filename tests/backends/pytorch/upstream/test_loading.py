"""What is made of a loader that wants the values of tensors which have none."""

import enum
from types import SimpleNamespace

import pytest

from trtllm_lens.errors import BuildError, Unsupported
from trtllm_lens.tensor_headers import StoredTensor

torch = pytest.importorskip("torch")

TENSORS = {"scale": StoredTensor("float32", ()), "count": StoredTensor("int32", ())}


def load(*lines):
    """Runs the lines as a function of TensorRT-LLM's, which is given the tensors as `held`."""
    from trtllm_lens.backends.pytorch.upstream.loading import load_tensors
    from trtllm_lens.headless.recording.meta_device import MetaDevice

    package = {"__name__": "tensorrt_llm.loader", "torch": torch}
    exec("def load(held):\n" + "".join(f"    {line}\n" for line in lines), package)
    loader = SimpleNamespace(load_weights=None, load=package["load"])

    class Seams(dict):
        def place(self, name):
            return loader, "load"

    args = SimpleNamespace(load_format=enum.Enum("LoadFormat", "AUTO").AUTO)
    with MetaDevice():
        load_tensors(Seams(HfWeightLoader=loader), args, TENSORS, lambda: loader.load(loader.load_weights()))


def test_scales_are_read_and_compared_but_no_integer_is_made_up():
    load("assert held['scale'] == held['scale']", "torch.tensor([held['scale'].item(), held['scale']])")
    with pytest.raises(Unsupported, match="needs a tensor's value"):
        load("held['count'].item()")


def test_an_assertion_is_no_verdict_where_a_value_was_made_up():
    with pytest.raises(Unsupported):
        load("assert held['scale'].item() < 1")
    with pytest.raises(BuildError):
        load("assert 'weight' in held")
