import os

import pytest

from trtllm_lens import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_it_is_in_the_users_cache_folder_unless_one_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv(cache.FOLDER_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_folder() == tmp_path / "trtllm-lens"


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-3], lambda x: x[:40] + bytes([x[40] ^ 1]) + x[41:], lambda x: b"{}"]
)
def test_a_damaged_entry_is_none_until_it_is_kept_again(folder, damage):
    content = bytes(range(256)) * 9
    cache.keep(b"key", content)
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.recall(b"key") is None
    cache.keep(b"key", content)
    assert cache.recall(b"key") == content


def test_a_folder_that_cannot_be_made_keeps_nothing_and_raises_nothing(folder):
    folder.write_text("a file")
    cache.keep(b"key", b"content")
    assert cache.recall(b"key") is None
    assert cache.entries() == []


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for key in (b"first", b"second"):
        cache.keep(key, os.urandom(1000))
    (folder / "notes.txt").write_bytes(os.urandom(3000))
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert cache.recall(b"first")
    cache.keep(b"third", os.urandom(1000))
    assert [key for key in (b"first", b"second", b"third") if cache.recall(key)] == [b"first", b"third"]
    assert (folder / "notes.txt").exists()
