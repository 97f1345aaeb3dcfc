import tempfile

import pytest
from hypothesis import settings

from trtllm_lens import cache

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """The session has a cache folder of its own. Its workers and the commands that it starts inherit the variable."""
    if hasattr(config, "workerinput"):
        return
    folder, environment = tempfile.TemporaryDirectory(prefix="trtllm-lens-cache-"), pytest.MonkeyPatch()
    environment.setenv(cache.FOLDER_VARIABLE, folder.name)
    environment.delenv(cache.BYPASS_VARIABLE, raising=False)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)
