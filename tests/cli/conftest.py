import pytest

from trtllm_lens.cli.main import trtllm_lens


@pytest.fixture
def lens(capsys):
    """Runs trtllm-lens, for its exit status and its output, or else its error."""

    def lens(*words):
        status = trtllm_lens([*map(str, words)])
        captured = capsys.readouterr()
        return status, captured.out or captured.err

    return lens
