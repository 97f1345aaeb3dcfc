from trtllm_lens.headless.process import ChildProcess

PROBE = """
from importlib.util import find_spec
from trtllm_lens.headless.process import Answer, serve

def main():
    serve(lambda name: Answer(str(find_spec(name))), None)
"""


def test_a_recording_cannot_import_from_the_folder_that_it_was_started_in(tmp_path, monkeypatch):
    for folder, name, text in (("library", "probe", PROBE), ("model", "repository_code", "")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)
    assert "repository_code.py" in ChildProcess("probe", [], "the probe").ask("repository_code").details
    monkeypatch.chdir(tmp_path / "model")
    assert ChildProcess("probe", [], "the probe").ask("repository_code").details == "None"
