"""What differs between TensorRT-LLM's releases, as data. Other packages ask a `Release`, and compare no numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from msgspec.structs import replace

from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.releases.earlier import EARLIER
from trtllm_lens.releases.later import LATER, V0_18_DEV, V1_2
from trtllm_lens.releases.release import Release
from trtllm_lens.releases.v0_17_dev import V0_17_DEV
from trtllm_lens.releases.version import Version

__all__ = [
    "DEFAULT_RELEASE",
    "FIRST_RELEASE",
    "FOLLOWED",
    "LAST_WITH_BUILD_COMMAND",
    "RELEASES",
    "CameLater",
    "Release",
    "Version",
    "drawn_as",
    "first_with",
    "is_followed",
    "is_named_by",
    "named_release",
    "release_of",
    "require",
    "require_architecture",
    "untested",
]

FOLLOWED = (V0_17_DEV, *LATER)  # Those that the embedded front end follows.
_UNKNOWN = LATER[-1].changed("1.3.0", is_tested=False, has_known_kernels=False)
RELEASES = tuple(sorted((*EARLIER, *FOLLOWED, V0_18_DEV, _UNKNOWN), key=lambda record: Version.parse(record.since)))
FIRST_RELEASE = V0_17_DEV  # That of a stored network that names none.
LAST_WITH_BUILD_COMMAND = V1_2.series
DEFAULT_RELEASE = replace(V1_2, version=LAST_WITH_BUILD_COMMAND)  # The last final one with that command.
_WITHOUT_BUILD_COMMAND = Version.parse("1.3.0")

_UNREADABLE = replace(FIRST_RELEASE, is_tested=False, has_known_converters=False, unruled_plugins=("Eagle",))


@functools.lru_cache(maxsize=64)
def release_of(version: str | None) -> Release:
    """The data that holds for any version text, such as a `Network.release` or a `tensorrt_llm.__version__`."""
    if not version:
        return FIRST_RELEASE
    try:
        number = Version.parse(version)
    except ValueError:
        return replace(_UNREADABLE, version=version)
    record = next(record for record in reversed(RELEASES) if Version.parse(record.since) <= number)
    return replace(record, version=version)


def named_release(given: object) -> Release:
    """The release that a user asks the embedded front end to follow."""
    text = str(given).strip().lower().removeprefix("v")
    known = f"Use one of: {', '.join(record.name for record in FOLLOWED)}."
    if not Version.is_whole(text):
        raise InputError(f"--release {str(given)[:40]} is not a release of TensorRT-LLM. {known}")
    number, release = Version.parse(text), release_of(text)
    if number >= _WITHOUT_BUILD_COMMAND:
        raise InputError(f"--release {text}: TensorRT-LLM 1.3.0 removed trtllm-build and its back end. {known}")
    if not is_followed(release):
        raise InputError(
            f"--release {text} is not a release that the embedded front end follows. {known} "
            "For another, pass its source as --trtllm_source."
        )
    return FIRST_RELEASE if release.name == FIRST_RELEASE.name else release


def is_followed(release: Release) -> bool:
    """Whether the embedded front end can follow it."""
    return release.number < _WITHOUT_BUILD_COMMAND and any(
        (record.series, record.name) == (release.series, release.name) for record in FOLLOWED
    )


def drawn_as(release: Release) -> str | None:
    """The release whose network the embedded front end draws for this one. None where that is its own."""
    held = FOLLOWED[-1] if release.has_last_network else FIRST_RELEASE
    if release.held_as is None:
        return held.name if held is FIRST_RELEASE else held.held_as
    return None


def is_named_by(release: Release, given: object) -> bool:
    """Whether `--release` with this value means a TensorRT-LLM that is at hand, or that built a network."""
    text = str(given).strip().lower().removeprefix("v")
    named = release_of(text) if Version.is_whole(text) else named_release(given)
    return (named.series, named.name) == (release.series, release.name)


def first_with(has_it: Callable[[Release], bool], after: Release) -> Release | None:
    """The earliest release that is later than `after` and has something."""
    return next((record for record in FOLLOWED if record.number > after.number and has_it(record)), None)


def untested(release: Release) -> list[str]:
    """The caution to give about running this release's own source, if any."""
    first, *_, last, newest = (record.series for record in RELEASES if record.is_tested)
    return [] if release.is_tested else [f"{release} is outside the tested range, {first} to {last} and {newest}."]


class CameLater(Unsupported):
    """A sound architecture, algorithm or flag that the chosen release does not have yet. `why` says when it came."""

    def __init__(self, why: str, fix: str) -> None:
        super().__init__(why, fix)
        self.why = why

    def __str__(self) -> str:
        return "{}, {}".format(*self.args)


def require(release: Release, what: str, has_it: Callable[[Release], bool]) -> None:
    """Refuse `what`, such as "quant_algo NVFP4", if only a later release has it. What none has is let through."""
    if not has_it(release) and (first := first_with(has_it, after=release)):
        raise CameLater(
            f"{what} came in TensorRT-LLM {first.name}",
            f"after {release.name}. Use --release {first.name} or a later one.",
        )


def require_architecture(release: Release, architecture: str, origin: str) -> None:
    require(release, f"{origin}: {architecture}", lambda other: architecture in other.families)
