import os

import numpy as np
import pytest
from sparse_checkpoints import write_raw, write_shard

from trtllm_lens.errors import InputError
from trtllm_lens.tensor_headers import StoredTensor, read_header


def entry(start=0, end=8, shape=(4,), dtype="F16"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_a_file_that_the_library_wrote_is_read(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    tensors = {"a": np.zeros((2, 3), np.float16), "b": np.zeros((), np.float32), "c": np.zeros((0,), np.int8)}
    library.save_file(tensors, tmp_path / "shard", metadata={"format": "pt"})
    header = read_header(tmp_path / "shard")
    assert header.tensors == {name: StoredTensor(str(array.dtype), array.shape) for name, array in tensors.items()}
    assert header.missing_bytes == 0


def test_a_file_cut_short_says_by_how_much(tmp_path):
    path = write_shard(tmp_path / "shard", {"a": ("float16", (100,))})
    os.truncate(path, path.stat().st_size - 7)
    assert read_header(path).missing_bytes == 7


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [
        ((2**63).to_bytes(8, "little") + b"{}", 10, "claims 9,223,372,036,854,775,808 bytes"),
        ((2**30).to_bytes(8, "little") + b"{}", 2**31, "the format allows"),
        ((3).to_bytes(8, "little") + b'{"a":1}', 15, "not a JSON object"),
        ((9).to_bytes(8, "little") + b'{"\xff\xfe":{}}', 17, "not a JSON object"),
        (b"version https://git-lfs", 130, "git lfs pull"),
    ],
)
def test_a_header_that_lies_about_its_length_is_refused(tmp_path, start, size, words):
    (tmp_path / "shard").write_bytes(start)
    os.truncate(tmp_path / "shard", size)
    with pytest.raises(InputError, match=words):
        read_header(tmp_path / "shard")


@pytest.mark.parametrize(
    ("header", "size", "words"),
    [
        ({"a": entry(shape=[5])}, 8, "its shape needs 10"),
        ({"a": entry(), "b": entry(4, 12)}, 12, "puts b at bytes 4"),
        ({"a": entry(shape=[-4])}, 8, "entry for a is malformed"),
        ({"a": "text"}, 0, "entry for a is malformed"),
        ({"a": entry()}, 9, "more bytes than"),
        ([], 0, "not a JSON object"),
    ],
)
def test_a_header_that_lies_about_its_tensors_is_refused(tmp_path, header, size, words):
    with pytest.raises(InputError, match=words):
        read_header(write_raw(tmp_path / "shard", header, size))


def test_a_folder_is_no_shard(tmp_path):
    with pytest.raises(InputError, match="not a regular file"):
        read_header(tmp_path)
