"""Dumps that are empty or oddly named give an answer or one error."""

import numpy as np
import pytest

from trtllm_lens import InputError
from trtllm_lens.debug.comparing.comparison import compare


@pytest.mark.parametrize("shape", [(), (0,), (1, 0)])
def test_empty_logits_are_compared_like_any_tensor(tmp_path, shape):
    for step in (0, 1):
        np.save(tmp_path / f"input_ids-step{step}.npy", np.array([1]))
        np.save(tmp_path / f"logits-step{step}.npy", np.zeros(shape, "float32"))
        np.save(tmp_path / f"norm_output-step{step}.npy", np.ones((1, 4), "float32"))
    assert compare(tmp_path, tmp_path).agree


def test_traces_with_no_values_do_not_agree(tmp_path):
    np.savez(tmp_path / "a.npz", logits=np.zeros((1, 0), "float32"))
    with pytest.raises(InputError, match="holds no tensors with values"):
        compare(tmp_path / "a.npz", tmp_path / "a.npz")


def test_a_file_name_may_hold_a_newline(tmp_path):
    np.save(tmp_path / "a\nb.npy", np.ones((2, 3), "float32"))
    assert compare(tmp_path, tmp_path).agree
