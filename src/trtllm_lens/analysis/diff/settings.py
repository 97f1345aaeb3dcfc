"""The resolved settings that differ between two deployments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.analysis.diff.side import Side
from trtllm_lens.backends.base import Setting
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.spec.deployment import KV_FRACTION, Deployment, Limits
from trtllm_lens.spec.secrets import concealed

Cause = Literal["given", "release", "derived"]

_UNSET = Setting(None)
_OF_THE_MODEL = (
    *("architecture", "dtype", "blocks", "hidden_size", "vocab_size", "heads", "kv_heads", "head_size", "mlp_width"),
    *("experts", "top_k", "expert_width"),
)


class SettingChange(Struct, frozen=True):
    """`cause` says whether the user changed it, only a release's default did, or it follows from the other changes.

    Unless it `is_modelled`, the figures leave out some or all of its effect.
    """

    name: str
    before: Any
    after: Any
    cause: Cause
    is_modelled: bool


def setting_changes(old: Side, new: Side) -> list[SettingChange]:
    """The user's own changes come first. Across back ends, only what both have is compared."""
    before, after = _comparable(old, new)
    if before is None or after is None:
        return []
    pairs = list(_differing(before, after))
    # Where the user has changed nothing, only a release can have.
    is_an_upgrade_alone = all(a.asked == b.asked for _, a, b in pairs)
    changes = []
    for name, a, b in pairs:
        by_release = old.release != new.release and (is_an_upgrade_alone or a.default != b.default)
        cause: Cause = "given" if a.asked != b.asked else "release" if by_release else "derived"
        is_modelled = all(setting.is_modelled for setting in (a, b) if setting is not _UNSET)
        changes.append(SettingChange(name, a.value, b.value, cause, is_modelled))
    return sorted(changes, key=lambda change: get_args(Cause).index(change.cause))


def _comparable(old: Side, new: Side) -> tuple[Deployment | None, Deployment | None]:
    """A build that fails never settles its settings, so then both sides are taken as they were asked for."""
    if old.networks and new.networks:
        return old.deployment, new.deployment
    before, after = (backend_of(side.request).requested(side.request) or side.deployment for side in (old, new))
    return before, after


def _differing(old: Deployment, new: Deployment) -> Iterator[tuple[str, Setting, Setting]]:
    is_across = old.backend != new.backend
    before, after = (_shared_settings(side) if is_across else _own_settings(side) for side in (old, new))
    for name in {**before, **after}:
        a, b = before.get(name, _UNSET), after.get(name, _UNSET)
        # The defaults within a group, or those of a release, come and go with that group or release.
        is_of_both = (name in before and name in after) or a.asked or b.asked
        if a.value != b.value and is_of_both and _holds(old, before, name) and _holds(new, after, name):
            yield name, a, b


def _holds(deployment: Deployment, settings: Mapping[str, Setting], name: str) -> bool:
    return name in settings or backend_of(deployment).is_unset(deployment, name)


def _own_settings(deployment: Deployment) -> dict[str, Setting]:
    sizes = {f"model.{name}": getattr(deployment.model, name) for name in _OF_THE_MODEL}
    of_the_model = sizes | {"quant_algo": deployment.quantization.algo or None}
    own = backend_of(deployment).settings(deployment)
    # Earlier files hold their secrets in the clear.
    shown = {name: replace(setting, value=concealed(setting.value, name)) for name, setting in own.items()}
    return _given(_gpu(deployment) | of_the_model) | shown


def _shared_settings(deployment: Deployment) -> dict[str, Setting]:
    layout = deployment.parallelism
    values = {
        "backend": deployment.backend,
        "dtype": deployment.model.dtype,
        "quant_algo": deployment.quantization.algo or None,
        **{name: getattr(layout, name) for name in ("tp_size", "pp_size", "cp_size", "enable_attention_dp")},
        "moe_ep_size": layout.expert_split[1],
        **{name: getattr(deployment.limits, name) for name in Limits.__struct_fields__},
        "tokens_per_block": deployment.cache.tokens_per_block,
        KV_FRACTION: deployment.cache.fraction,
    }
    return _given(_gpu(deployment) | values)


def _gpu(deployment: Deployment) -> dict[str, Any]:
    return {"gpu": deployment.gpu.name} if deployment.gpu else {}


def _given(values: Mapping[str, Any]) -> dict[str, Setting]:
    return {name: Setting(value, repr(value), is_modelled=True) for name, value in values.items()}
