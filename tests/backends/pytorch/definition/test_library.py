import json
import multiprocessing
import os
import shutil
import sys

import pytest
from definitions import DENSE, needs_transformers
from small_models import run_command

import trtllm_lens
from trtllm_lens import cache
from trtllm_lens.backends.pytorch.definition import fingerprint as fingerprints
from trtllm_lens.backends.pytorch.definition.fingerprint import fingerprint, sources_behind
from trtllm_lens.backends.pytorch.definition.library import CHILD, DEFINITIONS, DefinitionLibrary
from trtllm_lens.cli.main import trtllm_lens as main


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """The configs that reach the child, from a start with nothing kept."""
    configs, record = [], DEFINITIONS.record
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(cache.BYPASS_VARIABLE, "")
    monkeypatch.setattr(DEFINITIONS, "_models", {})
    monkeypatch.setattr(DEFINITIONS, "record", lambda config, *more: configs.append(config) or record(config, *more))
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    return configs


@needs_transformers
def test_a_second_question_imports_no_pytorch_and_gives_what_a_first_one_gives(recorded, tmp_path, capsys):
    trtllm_lens.check(tmp_path)
    words = ["check", str(tmp_path), "--tp_size", "2", "--gpu", "B200", "--json"]
    second = run_command("trtllm-lens", *words, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in second.stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"torch", "transformers"}
    [(entry, _)] = cache.entries()
    written = entry.stat().st_ino
    DEFINITIONS._models.clear()
    main(words)
    assert len(recorded) == 1
    DEFINITIONS._models.clear()
    capsys.readouterr()
    main([*words, "--no-cache"])
    assert len(recorded) == 2
    assert capsys.readouterr().out == second.stdout
    assert entry.stat().st_ino == written


@needs_transformers
def test_another_config_and_an_entry_that_is_no_network_are_recorded(recorded, monkeypatch):
    first = trtllm_lens.check(DENSE).to_dict()
    assert trtllm_lens.check(DENSE | {"intermediate_size": 512}).to_dict() != first
    DEFINITIONS._models.clear()
    monkeypatch.setattr(cache, "recall", lambda key: b"[]")
    assert trtllm_lens.check(DENSE).to_dict() == first
    assert len(recorded) == 3


def test_the_key_follows_the_code_that_records_and_no_other(tmp_path, monkeypatch):
    copy = shutil.copytree(fingerprints._PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(fingerprints, "_PACKAGE", copy)
    before = fingerprint(CHILD)
    (copy / "render/svg.py").write_text("")
    assert fingerprint(CHILD) == before
    (copy / "headless/recording/memory.py").write_text("")
    assert fingerprint(CHILD) != before
    assert {"trtllm_lens.ops", "trtllm_lens.ops.torch.aten"} <= sources_behind(CHILD).keys()


def test_the_key_follows_the_libraries_and_their_switches(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "transformers", raising=False)
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    keys = [fingerprint(CHILD)]
    (tmp_path / "torch-9.0.dist-info").mkdir()
    keys.append(fingerprint(CHILD))
    (tmp_path / "transformers/__init__.py").write_text("edited = True")
    keys.append(fingerprint(CHILD))
    monkeypatch.setenv("USE_HUB_KERNELS", "maybe")
    assert len({*keys, fingerprint(CHILD)}) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_that_is_forked_during_a_recording_does_not_wait_for_it():
    library = DefinitionLibrary()
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(library._lock.locked()))
    with library._lock:
        process.start()
    process.join()
    assert process.exitcode == 0
