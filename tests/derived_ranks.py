"""All that a dry run gives, with the shortcuts between ranks and without."""

import dataclasses
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from small_models import contents

from trtllm_lens.api.run import Job, run
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.graph.facts import Facts


class Written(NamedTuple):
    files: dict
    verdict: object
    reviews: list


def written(request, detail="overview"):
    with tempfile.TemporaryDirectory() as name:
        result = run(lambda: Job(request, output_dir=Path(name), pictures=Pictures(Path(name), detail)))
        return Written(contents(Path(name)), result.verdict, [rank.review for rank in result.ranks])


def written_whole(request, detail="overview"):
    """Each rank is defined and walked whole, and takes over no result of another's passes."""
    with mock.patch.object(Facts, "_is_twin_of", return_value=False):
        return written(dataclasses.replace(request, shortcuts=False), detail)
