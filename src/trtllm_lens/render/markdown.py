"""A report as Markdown, for a comment on a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from trtllm_lens.printable import clip, printable
from trtllm_lens.render.sections import Section

# GitHub refuses a comment of more than 65,536 characters, so what a report may hold in any number is cut short.
_MOST_CHARACTERS = 60_000
_MOST_ENTRIES = 40
_LONGEST_ENTRY = 600
# What may start markup, HTML, an entity, a link, an emoji, a formula, a mention or a reference to an issue.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~@#&$!^]|:\S|[^\W\d]\.\w|\w\.[^\W\d]|^[-+=]+$|^--|GH-\d")
_SENTENCE_MARKS = re.compile(r"(\(*)(.*?)([).,;:]*)", re.DOTALL)


def to_markdown(headline: str, sections: Iterable[Section]) -> str:
    blocks, room = [f"### {as_text(headline)}"], _MOST_CHARACTERS
    for section in filter(None, sections):
        text = "\n".join(_lines(section)).strip()
        if len(text) > room:
            text = f"**{as_text(section.title)}** is left out: it is too long for a comment."
        blocks.append(text)
        room -= len(text)
    return "\n\n".join(blocks) + "\n"


def as_text(text: str) -> str:
    """The text, with each word that could mean more to Markdown set as code.

    A backslash would not do: GitHub looks for mentions and links after it has taken the backslashes out.
    """
    words = " ".join(map(_word, clip(text, _LONGEST_ENTRY).split()))
    return re.sub(r"^(\d+)(?=[.)]( |$))", r"\1\\", words)  # Or it would start a numbered list.


def _word(word: str) -> str:
    parts = _SENTENCE_MARKS.fullmatch(word)
    assert parts
    before, core, after = parts.groups()
    if not _ACTIVE.search(core):
        return word
    fence, space = _fence(core, 1), " " if "`" in core else ""
    return f"{before}{fence}{space}{core}{space}{fence}{after}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _lines(section: Section) -> Iterator[str]:
    texts = [line.text for line in section.lines[:_MOST_ENTRIES]]
    if section.rows:
        yield _row([section.title, *section.columns])
        yield "|".join(["", "---", *("---:" if name in section.numeric else "---" for name in section.columns), ""])
        yield from map(_row, section.rows[:_MOST_ENTRIES])
        yield from _left_out(len(section.rows))
        yield ""
    elif section.is_listing:
        listing = "\n".join(clip(text, _LONGEST_ENTRY) for text in texts)
        yield f"<details><summary>{printable(section.title)}</summary>\n"
        yield f"{_fence(listing, 3)}diff\n{listing}\n{_fence(listing, 3)}"
        yield from _left_out(len(section.lines))
        yield "\n</details>"
        return
    elif section.title:
        yield f"**{as_text(section.title)}**\n"
    yield from (f"- {as_text(text)}" for text in texts)
    yield from _left_out(len(section.lines))


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(as_text(cell).replace("|", "\\|") for cell in cells) + " |"


def _left_out(count: int) -> list[str]:
    return [f"\n{count - _MOST_ENTRIES:,} more are left out here."] if count > _MOST_ENTRIES else []
