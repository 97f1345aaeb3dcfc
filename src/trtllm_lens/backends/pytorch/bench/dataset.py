"""The lengths of the requests in a `trtllm-bench` dataset, which has one JSON object on each line."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import BinaryIO, NamedTuple

import msgspec

from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.spec.validation import Count

CHARACTERS_A_TOKEN = 4  # For a prompt that is given as text, since no tokenizer is run.
_LONGEST_LINE = 64 << 20
_FORM = 'Write one request on each line, in UTF-8: {"input_ids": [1, 2, 3], "output_tokens": 128}.'


class _Request(msgspec.Struct):
    output_tokens: Count
    input_ids: list[int] | None = None
    logits: list[int] | None = None  # The earlier name of `input_ids`.
    prompt: str | None = None


class _Lengths(NamedTuple):
    prompt: int
    answer: int
    is_guess: bool


class Dataset(NamedTuple):
    """`input_len` and `output_len` are means. With `has_text`, some prompts' lengths are guessed from their text."""

    requests: int
    input_len: int
    output_len: int
    longest_prompt: int
    longest_sequence: int
    has_text: bool

    @classmethod
    def of(cls, lengths: Sequence[_Lengths]) -> Dataset:
        return cls(
            requests=len(lengths),
            input_len=round(fmean(entry.prompt for entry in lengths)),
            output_len=round(fmean(entry.answer for entry in lengths)),
            longest_prompt=max(entry.prompt for entry in lengths),
            longest_sequence=max(entry.prompt + entry.answer for entry in lengths),
            has_text=any(entry.is_guess for entry in lengths),
        )


def read_dataset(path: StrPath, most_requests: int | None = None, prompt_length: int = 0) -> Dataset | None:
    """None where this machine lacks the file. A `prompt_length` stands for every prompt's own, as with images."""
    try:
        with open(path, "rb") as file:
            lengths = list(itertools.islice(_lengths(file, path, prompt_length), most_requests))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"--dataset {path} cannot be read: {error.strerror}. Name a file of requests.") from None
    if not lengths:
        raise InputError(f"--dataset {path} holds no request. {_FORM}")
    return Dataset.of(lengths)


def _lengths(file: BinaryIO, path: StrPath, prompt_length: int) -> Iterator[_Lengths]:
    decoder = msgspec.json.Decoder(_Request)
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
        if not (data := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            request = decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"--dataset {path}, line {number}: {str(error)[:120]}. {_FORM}") from None
        if counted := prompt_length or len(request.input_ids or request.logits or ()):
            yield _Lengths(counted, request.output_tokens, False)
        elif request.prompt:
            yield _Lengths(-(-len(request.prompt) // CHARACTERS_A_TOKEN), request.output_tokens, True)
        else:
            raise InputError(f"--dataset {path}, line {number} has no input_ids and no prompt. {_FORM}")
