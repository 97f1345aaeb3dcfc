import json
import os
from types import SimpleNamespace

import huggingface_hub
import pytest
from hugging_face_models import cautions, converted, write_hf_model
from huggingface_hub import errors
from small_models import run_command

from trtllm_lens.errors import InputError
from trtllm_lens.spec.hub import find_config


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands a folder in for the hub, and lists what would have been fetched."""
    fetched = []

    def download(name, file, local_files_only):
        if not local_files_only:
            fetched.append(file)
        if local_files_only or not (tmp_path / "hub" / name).exists():
            raise RuntimeError("connection refused")
        if not (tmp_path / "hub" / name / file).exists():
            raise errors.EntryNotFoundError(file)
        return tmp_path / "hub" / name / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return fetched


def test_only_the_two_configs_are_asked_for(downloads, tmp_path):
    write_hf_model(tmp_path / "hub/acme/tiny")
    assert converted("acme/tiny").origin == "acme/tiny"
    assert downloads == ["config.json", "hf_quant_config.json"]
    assert cautions("acme/tiny") == []


@pytest.mark.parametrize("name", ["acme/tiny-FP8", "acme/tiny"])
def test_a_quantized_models_second_config_is_downloaded_too(downloads, tmp_path, name):
    folder = write_hf_model(tmp_path / "hub" / name)
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "FP8"}}))
    assert converted(name).quantization.quant_algo == "FP8"
    assert downloads == ["config.json", "hf_quant_config.json"]


def refuse_second_config(monkeypatch, listed):
    """A 403, as huggingface_hub reports it. `listed` is the model's list of files, or None if that is refused too."""
    download = huggingface_hub.hf_hub_download
    forbidden = OSError("403 Forbidden")
    forbidden.response = SimpleNamespace(status_code=403)

    def refusing(name, file, local_files_only):
        if file == "hf_quant_config.json":
            raise errors.LocalEntryNotFoundError("not in the cache") from forbidden
        return download(name, file, local_files_only)

    def list_files(name, revision):
        if listed is None:
            raise forbidden
        return listed

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refusing)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_files)


@pytest.mark.parametrize(("name", "listed"), [("acme/tiny", ["hf_quant_config.json"]), ("acme/tiny-FP8", None)])
def test_a_refused_second_config_is_not_taken_for_no_quantization(downloads, tmp_path, monkeypatch, name, listed):
    write_hf_model(tmp_path / "hub" / name)
    refuse_second_config(monkeypatch, listed)
    with pytest.raises(InputError, match=r"hf_quant_config\.json \(403 Forbidden\).*--quant_algo"):
        converted(name)


@pytest.mark.parametrize(
    ("listed", "changes", "warnings"),
    [(None, {}, 1), (["config.json"], {}, 0), (None, {"quantization_config": {"quant_algo": "FP8"}}, 0)],
)
def test_a_refusal_is_warned_of_only_while_it_leaves_doubt(downloads, tmp_path, monkeypatch, listed, changes, warnings):
    write_hf_model(tmp_path / "hub/acme/tiny", **changes)
    refuse_second_config(monkeypatch, listed)
    assert ["403 Forbidden" in caution for caution in cautions("acme/tiny")] == [True] * warnings


@pytest.mark.parametrize("name", ["confg.json", "acme/config.json", "./acme/tiny", "a/b/c", "models/lama", "lama"])
def test_a_mistyped_path_is_not_sent_to_the_hub(downloads, tmp_path, name):
    (tmp_path / "models").mkdir()
    with pytest.raises(InputError, match="no such file"):
        converted(name)
    assert downloads == []


def test_a_failed_download_is_one_message(downloads):
    with pytest.raises(InputError, match="acme/tiny: no such file or folder"):
        converted("acme/tiny")


def test_offline_mode_reads_the_cache(tmp_path):
    repository, commit = tmp_path / "cache" / "models--acme--tiny", "a" * 40
    write_hf_model(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    offline = {"cwd": tmp_path, "env": {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}}
    assert run_command("trtllm-build", "--model_config", "acme/tiny", "--dry-run", **offline).returncode == 0
    absent = run_command("trtllm-build", "--model_config", "acme/other", "--dry-run", **offline)
    assert absent.returncode == 2 and "offline mode" in absent.stderr


@pytest.fixture
def revisions(tmp_path, monkeypatch):
    """A hub whose one model has the revision v2."""
    folder = write_hf_model(tmp_path / "v2")

    def download(name, file, local_files_only, revision=None):
        if revision != "v2":
            response = SimpleNamespace(status_code=404, headers={}, request=None, text="", json=dict)
            kind = errors.HfHubHTTPError if revision == "mirrored" else errors.RevisionNotFoundError
            raise kind("404", response=response)
        if not (folder / file).exists():
            raise errors.EntryNotFoundError(file)
        return folder / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    return folder


def test_a_revision_is_followed_beside_a_folder_with_the_owners_name(revisions, tmp_path):
    (tmp_path / "acme").mkdir()
    assert find_config("acme/tiny", revision="v2") == revisions / "config.json"


@pytest.mark.parametrize("revision", ["v3", "mirrored"])
def test_a_mistyped_revision_is_named(revisions, revision):
    with pytest.raises(InputError, match=rf"has no revision {revision}\. Check --revision(?!.*connection)"):
        find_config("acme/tiny", revision=revision)
