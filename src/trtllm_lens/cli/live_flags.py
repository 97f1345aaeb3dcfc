"""The flags of the commands that run a Hugging Face model: `trace` and `compare --isolate`."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from trtllm_lens.debug.extra import require

if TYPE_CHECKING:
    from trtllm_lens.debug.models import LiveModel

DTYPES = ("float32", "float16", "bfloat16", "auto")
NAMES = ("prompt", "tokens", "dtype", "device", "attention", "trust_remote_code")


def add_live_flags(group: argparse._ActionsContainer) -> None:
    text = group.add_mutually_exclusive_group()
    text.add_argument("--prompt", metavar="TEXT", help="the text to run, as it is: no chat template is applied")
    text.add_argument("--tokens", metavar="IDS", type=_token_ids, help="token ids instead, such as 1,450,7483")
    group.add_argument("--dtype", choices=DTYPES, help="the precision to run in (default: float32; auto: the model's)")
    group.add_argument("--device", help="a PyTorch device (default: cpu)")
    group.add_argument("--attention", choices=("eager", "sdpa", "flash_attention_2"), help="the attention's kernel")
    group.add_argument("--trust_remote_code", action="store_true", help="let the model run Python code of its own")


def source_of(name: str, args: argparse.Namespace, dtype: str | None = None) -> LiveModel:
    require("torch", "Running a model")
    from trtllm_lens.debug.models import LiveModel

    return LiveModel(
        name, dtype or args.dtype or "float32", args.device or "cpu", args.attention, args.trust_remote_code
    )


def regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression ({error})") from None
    return text


def _token_ids(text: str) -> list[int]:
    words = re.split(r"[,\s]+", text.strip("[], "))
    if not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of token ids, such as 1,450,7483")
    return [int(word) for word in words]
