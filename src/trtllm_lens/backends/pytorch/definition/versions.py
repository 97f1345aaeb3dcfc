"""Which versions of transformers define a model as the newest does. benchmarks/transformers_versions.py tells.

TensorRT-LLM pins transformers, so an older one cannot simply be replaced. Its definition is right, or refused.
"""

from __future__ import annotations

import contextlib
import functools
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.headless.installation import installed

NEWEST = "5.27"
_UNSETTLED = ("5.0", "5.3")  # No version from the first to before the second is trusted with any model.
# The model types whose weights, shards and caches are the newest's from each version on. Any other needs the newest.
_RIGHT_FROM = {
    "4.53": """
        cohere cohere2 deepseek_v3 gemma gemma2 gemma3_text glm4 granite kimi_k2 llama mistral mixtral olmo2 opt phi
        phi3 qwen2 qwen3 qwen3_moe smollm3 starcoder2
    """,
    "4.56": """
        ernie4_5 exaone4 glm4_moe gpt2 gpt_neox gpt_oss llama4 llama4_text seed_oss
    """,
    "4.57": """
        olmo3 qwen3_vl qwen3_vl_text
    """,
    "5.5": """
        ernie4_5_moe exaone_moe gemma3 gemma4 gemma4_text glm4_moe_lite llava_next minimax_m2 ministral3 mistral3 olmoe
        qwen2_moe qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_next qwen3_vl_moe qwen3_vl_moe_text stablelm
    """,
}


@functools.cache
def installed_version() -> str:
    from importlib import metadata

    return metadata.version("transformers")


def is_older_than(version: str) -> bool:
    return _number(installed_version()) < _number(version)


@contextlib.contextmanager
def right_or_refused(config: Mapping[str, Any], origin: str) -> Iterator[None]:
    """Around the recording of a definition. Where an older version fails, the fault may be its own."""
    if not is_older_than(NEWEST):
        yield
        return
    _require_measured(config, origin)
    try:
        yield
    except InputError as error:
        doubt = f"transformers {installed_version()} may be too old for this model."
        raise Unsupported(f"{str(error).rstrip('.')}. {doubt} {upgrade_advice()}") from error


def _require_measured(config: Mapping[str, Any], origin: str) -> None:
    too_old = f"{origin}: transformers {installed_version()} is too old"
    if _number(_UNSETTLED[0]) <= _number(installed_version()) < _number(_UNSETTLED[1]):
        raise Unsupported(
            f"{too_old}: version 5 fails on many configs before {_UNSETTLED[1]}, and unties some models' embeddings. "
            f"{upgrade_advice()}"
        )
    text = config.get("text_config") or {}
    kinds = [config.get("model_type"), *filter(None, [text.get("model_type")])]
    for kind in kinds:
        least = next((since for since, names in _RIGHT_FROM.items() if kind in names.split()), NEWEST)
        if is_older_than(least):
            subject = f"the model type {str(kind)[:60]!r}" if kind else "a config with no model_type"
            raise Unsupported(
                f"{too_old} for {subject}. Before {least}, its definition is missing, or is not known to match "
                f"today's. {upgrade_advice()}"
            )
    if is_older_than("5.0") and any(map(_is_of_version_5, (config, text))):
        raise Unsupported(
            f"{too_old} for a config that version 5 wrote. It would take its own defaults for the fields that were "
            f"renamed. {upgrade_advice()}"
        )


def upgrade_advice() -> str:
    """How to get the newest transformers. Beside a TensorRT-LLM, an upgrade would break it."""
    if (installation := installed()) is None:
        return "Get the newest: pip install --upgrade transformers"
    return (
        f"{installation.release} pins this transformers, so leave it. In the checkout of trtllm-lens, make an "
        'environment of its own: python -m venv ~/lens && ~/lens/bin/pip install ".[pytorch]"\n'
        f"For ~/lens/bin/trtllm-lens, --trtllm_source {shlex.quote(str(installation.root))} names the installed copy."
    )


def _is_of_version_5(fields: Mapping[str, Any]) -> bool:
    return "rope_parameters" in fields or _number(str(fields.get("transformers_version"))) >= [5]


def _number(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)[:2]]
