"""The files that the options name and the checks need: a draft model's config, and a load balancer's table."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.pytorch.options import LoadBalancerOptions, read_options, with_options
from trtllm_lens.backends.pytorch.speculation import DRAFT_CONFIG, DraftSizes
from trtllm_lens.backends.pytorch.yaml_file import read_yaml
from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.spec.hub import is_hugging_face, read_model_files
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import convert


def with_draft_config(config: dict[str, Any], options: Mapping[str, Any], notes: list[Note]) -> dict[str, Any]:
    """The model's config, with the draft model's in it, so that a saved network needs no other file.

    A draft model that this machine lacks may well be on the server's. omissions.py then names it.
    """
    stated = read_options(options, "options").speculative_config
    name = stated and (stated.speculative_model or stated.speculative_model_dir)
    if not name or (os.path.isabs(name) and not os.path.lexists(name)):
        return config
    try:
        draft, origin = read_model_files(name, notes)
    except NotFound:
        if os.path.lexists(name):
            raise
        return config
    if DraftSizes.read(draft, origin).hidden_size is None and not is_hugging_face(draft):
        raise InputError(f"{origin} is no model's config. Set speculative_config.speculative_model to a draft model.")
    return config | {DRAFT_CONFIG: draft}


def with_load_balancer(options: dict[str, Any], notes: list[Note]) -> dict[str, Any]:
    """The options, with the load balancer's file written out in them, where this machine has it."""
    path = read_options(options, "options").moe_config.load_balancer
    if not (isinstance(path, str) and os.path.lexists(path)):
        return options
    table, remarks = read_yaml(path)
    notes += remarks
    convert(table, LoadBalancerOptions, path)
    return with_options(options, {"moe_config.load_balancer": table})
