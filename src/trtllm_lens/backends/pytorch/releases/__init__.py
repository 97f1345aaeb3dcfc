"""The releases of `trtllm-serve`: the record that holds for a version, and the one that a command line asks for."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.pytorch.releases.history import HISTORY, UNSEEN
from trtllm_lens.backends.pytorch.releases.record import LATENT_COPIES, MXFP4_PADDING, WHOLE_EMBEDDING, ServeRelease
from trtllm_lens.errors import InputError
from trtllm_lens.headless.installation import users_copy
from trtllm_lens.releases import Version

__all__ = [
    "LATENT_COPIES",
    "MXFP4_PADDING",
    "NEWEST",
    "OF_OLD_FILES",
    "WHOLE_EMBEDDING",
    "WITH_BOTH_BACKENDS",
    "ServeRelease",
    "chosen_release",
    "is_same",
    "is_unknown",
    "known_releases",
    "later_releases",
    "may_be_later",
    "named_release",
    "perhaps",
    "release_at",
]

OF_OLD_FILES = "1.3.0rc3"  # The release of a stored network that names none.
WITH_BOTH_BACKENDS = "1.3.0rc3"  # The release by which a line for the TensorRT back end is read.
_OLDEST = Version.parse("1.0.0rc0")


@functools.lru_cache(maxsize=256)
def release_at(version: str) -> ServeRelease:
    """The record for any version text, with the differences that it is known to have."""
    known = [entry for entry in HISTORY if Version.parse(entry.since) <= _number(version)]
    return functools.reduce(ServeRelease.after, known, ServeRelease(version=version))


@functools.lru_cache(maxsize=256)
def perhaps(release: ServeRelease) -> ServeRelease:
    """The release with the differences, too, that it may have. It is the same one where none is in doubt."""
    number = _number(release.version)
    in_doubt = [x for x in (*HISTORY, *UNSEEN) if Version.parse(x.maybe_since) <= number < Version.parse(x.since)]
    return functools.reduce(ServeRelease.after, in_doubt, release)


def known_releases() -> list[ServeRelease]:
    """The first, and each one in which something changed, oldest first."""
    return [release_at(version) for version in dict.fromkeys(["1.0.0", *(entry.since for entry in HISTORY)])]


def later_releases(release: ServeRelease) -> list[ServeRelease]:
    return [other for other in known_releases() if _number(other.version) > _number(release.version)]


def is_unknown(release: ServeRelease) -> bool:
    """Whether it is later than all that are known here."""
    return _number(release.version) > _number(NEWEST.version)


def may_be_later(release: ServeRelease) -> bool:
    """Whether the user's release is unknown here, or may be since none is named."""
    return release.is_assumed or is_unknown(release)


def named_release(given: object) -> ServeRelease:
    text = str(given).strip().lower().removeprefix("v")
    fix = f"Name one from 1.0 to {NEWEST.version}, such as 1.2 or 1.3.0rc18."
    if _number(text) < _OLDEST:
        raise InputError(f"--release {text[:40]} is older than the PyTorch back end. {fix} Or add --backend tensorrt.")
    if not Version.is_whole(text.partition(".post")[0]) or not text[-1].isdigit():
        raise InputError(f"--release {str(given)[:40]} is not a release of TensorRT-LLM. {fix}")
    return release_at(text)


def chosen_release(flags: Mapping[str, Any]) -> ServeRelease:
    """That of `--release`, or of the user's TensorRT-LLM, or else the newest that is known."""
    named, source = flags.get("release"), flags.get("trtllm_source")
    installation = users_copy(source)
    if installation and source is not None and _number(installation.release.version) < _OLDEST:
        problem = f"{installation.release} in {installation.root} is older than the PyTorch back end."
        raise InputError(f"{problem} Add --backend tensorrt, or remove --trtllm_source.")
    if named is None:
        return release_at(installation.release.version) if installation else NEWEST
    release = named_release(named)
    if installation and is_same(release, installation.release.version):
        return release_at(installation.release.version)
    if installation and (source is not None or flags.get("frontend") == "upstream"):
        raise InputError(
            f"--release {release.version} is not {installation.release}, which is in {installation.root}. "
            "Remove --release to run that one, or keep it alone for the model's own definition."
        )
    return release


def is_same(release: ServeRelease, version: str) -> bool:
    """Whether a version is of that release. A patch release counts as the one that it mends."""
    return _number(release.version)._replace(patch=0) == _number(version)._replace(patch=0)


def _number(version: str) -> Version:
    """A version that cannot be read, as a fork may have, is taken for the newest."""
    try:
        return Version.parse(version)
    except ValueError:
        return Version.parse(HISTORY[-1].since)


NEWEST = dataclasses.replace(release_at(HISTORY[-1].since), is_assumed=True)


def _unpickled(version: str, is_assumed: bool) -> ServeRelease:
    return NEWEST if is_assumed else release_at(version)


# A deployment crosses process boundaries, and the types of a release's options do not pickle.
copyreg.pickle(ServeRelease, lambda release: (_unpickled, (release.version, release.is_assumed)))
