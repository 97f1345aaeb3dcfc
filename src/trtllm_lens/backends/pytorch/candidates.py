"""The changes of options that may clear a deployment's errors, all of them together, and their words."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator

from trtllm_lens.backends.base import Spelling
from trtllm_lens.backends.pytorch.deployment import Serving, as_option_keys
from trtllm_lens.backends.pytorch.flags import FLAG_OF_OPTION, has_flag
from trtllm_lens.backends.pytorch.options import spelled, with_options
from trtllm_lens.backends.pytorch.rules import error_codes
from trtllm_lens.printable import both
from trtllm_lens.results import PARALLELISM_CODES, Finding
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.parallelism import layouts

_LAYOUT_CODES = (*PARALLELISM_CODES, "expert-layout", "too-many-stages")
_USUAL_BACKENDS = ("CUTLASS", "TRTLLM", "DEEPGEMM", "TRITON", "CUTEDSL")  # For experts, in the order to try.
_NO_FIT = "does-not-fit"
_LARGER_COUNTS = (2, 4, 8, 16, 24, 32, 48, 64)
_MOST_CURES = 3  # The trial of each takes seconds.
_SMALLEST_BATCH = 8


def cures_for(
    deployment: Serving, finding: Finding, faults: Collection[str], should_fit: Callable[[Serving], bool] | None
) -> list[Change]:
    """Those of the changes for all the faults that clear this one. With no estimate, none can be said to fit."""
    is_memory = finding.code == _NO_FIT
    is_of_layout = finding.code in _LAYOUT_CODES and finding.severity == "error"  # Only a network may show it.
    if not (should_fit if is_memory else is_of_layout or finding.code in error_codes(deployment)):
        untold = () if finding.fix else _option_changes(finding.code, deployment)  # Of a limit that is in doubt.
        return [*untold, *finding.changes]
    cures = itertools.islice(_cures(deployment, set(faults), should_fit if _NO_FIT in faults else None), _MOST_CURES)
    left = {change: error_codes(deployment.changed(change)) for change in cures}
    # Whether one fits is known only by recording it, which an error prevents.
    clearing = [change for change, errors in left.items() if not (errors if is_memory else finding.code in errors)]
    return [*clearing, *finding.changes]


def needed_options(deployment: Serving, codes: Collection[str]) -> Change:
    """The options that clear these errors, with the layout and the limits as they are."""
    settled = Change()
    for code in sorted(codes):
        current = deployment.changed(settled)
        allowed = error_codes(current) - {code}
        options = _option_changes(code, current)
        settled = settled.then(next((x for x in options if error_codes(current.changed(x)) <= allowed), Change()))
    return settled


def spell_options(deployment: Serving, change: Change) -> Spelling:
    flags, written = ["--release", change["release"]] if "release" in change else [], {}
    for key, value in as_option_keys(change).items():
        if _is_for_flag(deployment, key):
            if value is None or value is False:
                continue
            flags += [f"--{FLAG_OF_OPTION[key]}"] if value is True else [f"--{FLAG_OF_OPTION[key]}", spelled(value)]
        else:
            written[key] = value
    return Spelling(tuple(flags), with_options({}, written))


def in_words(deployment: Serving, change: Change) -> str:
    """`--tp_size 4 with moe_config.backend: TRTLLM in the YAML file`."""
    keys = [
        f"no {key}" if value is None else f"{key}: {spelled(value)}"
        for key, value in as_option_keys(change).items()
        if not _is_for_flag(deployment, key)
    ]
    dropped = [
        f"no --{FLAG_OF_OPTION[key]}"
        for key, value in as_option_keys(change).items()
        if (value is None or value is False) and key in deployment.given and _is_for_flag(deployment, key)
    ]
    flags = " ".join(spell_options(deployment, change).flags)
    return " with ".join(filter(None, [flags, *dropped, f"{both(keys)} in the YAML file" if keys else ""]))


def _is_for_flag(deployment: Serving, key: str) -> bool:
    """Whether an option is changed by its flag: the release has one, and the YAML file does not set the option."""
    return key in FLAG_OF_OPTION and has_flag(deployment.release, FLAG_OF_OPTION[key]) and key not in deployment.in_file


def _cures(deployment: Serving, codes: set[str], should_fit: Callable[[Serving], bool] | None) -> Iterator[Change]:
    """Changes that clear all that can be cleared, the least invasive first."""
    settled, found = needed_options(deployment, codes), False
    current = deployment.changed(settled)
    if should_fit or not codes.isdisjoint(_LAYOUT_CODES):
        allowed = error_codes(current).difference(_LAYOUT_CODES)
        for layout in _layout_changes(current):
            if error_codes(laid_out := current.changed(layout)) <= allowed:
                limits = _fitting_limits(laid_out, should_fit) if should_fit else Change()
                if limits is not None and (layout or limits):
                    found = True
                    yield layout.then(limits).then(settled)
    if settled and not found:
        yield settled


def _option_changes(code: str, deployment: Serving) -> Iterator[Change]:
    if code == "expert-backend":
        for backend in _USUAL_BACKENDS:
            change = Change({"moe_config.backend": backend})
            if deployment.changed(change).expert_backend == backend:
                yield change
    elif code == "block-reuse":
        yield Change({"kv_cache_config.enable_block_reuse": False})
    elif code == "tokens-per-block":
        below = 1 << deployment.cache.tokens_per_block.bit_length() >> 1
        yield Change({"kv_cache_config.tokens_per_block": max(below, 32)})
    elif code in ("kv-cache-type", "gpu-lacks-kernel") and deployment.options.kv_cache_config.dtype != "auto":
        yield Change({"kv_cache_config.dtype": "auto"})
    elif code == "stage-layout":
        yield Change(pp_partition=None)


def _layout_changes(deployment: Serving) -> Iterator[Change]:
    """On as many GPUs first, then on more, then on fewer. Tensor parallelism stays within a node, or as it is."""
    present, most = deployment.parallelism, _LARGER_COUNTS[-1]
    now, shared_out = present.tp_size * present.pp_size, present.expert_split[1]
    counts = (now, *(count for count in _LARGER_COUNTS if count > now), *range(min(now - 1, most), 0, -1))
    found = layouts(counts, min(max(present.tp_size, present.gpus_per_node), most), bool(deployment.model.experts))
    for (tp_size, pp_size), alike in itertools.groupby(found, lambda layout: (layout.tp_size, layout.pp_size)):
        if tp_size * pp_size > now and tp_size < min(tp_size * pp_size, present.gpus_per_node) // 2:
            continue
        for layout in sorted(alike, key=lambda layout: layout.moe_ep_size != shared_out):
            new = {"tp_size": tp_size, "pp_size": pp_size, "moe_ep_size": layout.moe_ep_size or 1}
            old = {"tp_size": present.tp_size, "pp_size": present.pp_size, "moe_ep_size": shared_out}
            change: dict[str, int | None] = {name: size for name, size in new.items() if size != old[name]}
            if change and present.moe_tp_size:
                change["moe_tp_size"] = None
            if "pp_size" in change and present.pp_partition:
                change["pp_partition"] = None
            yield Change(change)


def _fitting_limits(deployment: Serving, should_fit: Callable[[Serving], bool]) -> Change | None:
    """The least lowering of the batch with which it should fit."""
    batch = deployment.limits.max_batch_size
    powers = (1 << shift for shift in range(batch.bit_length(), 0, -1))
    changes = [Change(), *(Change(max_batch_size=size) for size in powers if _SMALLEST_BATCH <= size < batch)]
    return next((change for change in changes if should_fit(deployment.changed(change))), None)
