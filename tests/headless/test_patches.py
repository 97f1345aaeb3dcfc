import dataclasses

import pytest

from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.patches import Patches


def test_a_missing_target_fails_by_its_name():
    with Patches() as patches, pytest.raises(Unsupported, match=r"no dataclasses\.gone"):
        patches.replace(dataclasses, "gone", None)


def test_a_wrapped_function_shows_its_keywords_to_a_library_that_probes_them():
    with Patches() as patches:
        patches.wrap(dataclasses, "dataclass", lambda original, *args, **kwargs: original(*args, **kwargs))
        assert "kw_only" in dataclasses.dataclass.__kwdefaults__
