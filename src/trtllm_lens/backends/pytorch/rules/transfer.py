"""What the transfer of the KV cache asks of each worker of a pair, and of both together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from trtllm_lens.backends.pytorch.deployment import MIXER, Serving
from trtllm_lens.backends.pytorch.options import lookup, spelled
from trtllm_lens.backends.pytorch.transceiver import BACKEND, RUNTIME, Transceiver
from trtllm_lens.printable import both
from trtllm_lens.results import Finding, Severity
from trtllm_lens.spec.deployment import Change

_CODE = "cache-transfer"
_CACHE_TYPE = "kv_cache_config.dtype"
_PAGE_SIZE = "kv_cache_config.tokens_per_block"


class Mismatch(NamedTuple):
    """A fault of the pair. Giving both workers the same value of the option `key` may clear it."""

    severity: Severity
    message: str
    key: str
    prefill_value: Any
    decode_value: Any


def check_sender(deployment: Serving) -> Iterator[Finding]:
    """`_enqueue_request` in executor/base_worker.py."""
    if deployment.role != "prefill" or deployment.release.sends_cache_under_overlap:
        return
    if deployment.stepping.overlaps and deployment.reuses_blocks:
        message = "A prefill worker refuses every request while the overlap scheduler and KV block reuse are both on."
        changes = Change(disable_overlap_scheduler=True), Change({"kv_cache_config.enable_block_reuse": False})
        yield Finding(_CODE, "error", "", message, changes=changes)


def check_recurrent_state(deployment: Serving) -> Iterator[Finding]:
    """The transceiver is given the KV cache's manager alone (kv_cache_transceiver.py). One worker says it for both."""
    if deployment.role == "decode" and deployment.model.recurrence and not deployment.release.sends_recurrent_state:
        message = (
            f"The transceiver of {deployment.release} moves no recurrent state, so the answer is written without "
            "what the mixers kept of the prompt."
        )
        yield Finding(_CODE, "error", MIXER, message, "Use a later release, or one server for prefill and decode.")


def check_cache_shards(deployment: Serving) -> Iterator[Finding]:
    """`TargetRanksInfoForDP` in cacheSplitConcat.cu, and `inquireSupport` in cacheFormatter.cpp."""
    parallelism, transceiver = deployment.parallelism, Transceiver.read(deployment.stated)
    if not (deployment.role and transceiver.may_be_compiled):
        return
    severity = _compiled_severity(transceiver)
    for name, ranks in (("tp_size", parallelism.attention_ranks), ("cp_size", parallelism.cp_size)):
        if ranks.bit_count() > 1:
            message = f"{name} is {ranks}, and the C++ transceiver takes only a cache that is split over a power of 2."
            yield Finding(_CODE, severity, "", message, changes=(Change({name: 1 << ranks.bit_length() - 1}),))
    if parallelism.cp_size > 1 and not deployment.model.latent:
        message = f"cp_size is {parallelism.cp_size}, and the C++ transceiver takes that only for latent attention."
        yield Finding(_CODE, severity, "", message, changes=(Change(cp_size=1),))


def missing_transceivers(prefill: Serving, decode: Serving) -> Iterator[Finding]:
    workers = [worker for worker in (prefill, decode) if not Transceiver.read(worker.stated).backend]
    if workers:
        backend = lookup(prefill.stated, BACKEND) or lookup(decode.stated, BACKEND) or "DEFAULT"
        lacking = both([f"the {worker.role} worker" for worker in workers])
        message = f"No {BACKEND} is set for {lacking}, so the KV cache cannot move and every request fails."
        yield Finding(_CODE, "error", "", message, f"Set {BACKEND}: {backend} there.")


def mismatches(prefill: Serving, decode: Serving, cache_blocks: tuple[int, int] | None) -> Iterator[Mismatch]:
    """`cache_blocks` counts each worker's blocks that keep a KV cache, where both have networks.

    The C++ transceiver's rules are `inquireSupport` in cacheFormatter.cpp and mlaCacheFormatter.cpp. The Python one's
    are `check_peer_compatible` in _torch/disaggregation/native.
    """
    sender, receiver = Transceiver.read(prefill.stated), Transceiver.read(decode.stated)

    def differing(severity: Severity, what: str, values: tuple[Any, Any], key: str, rule: str) -> Mismatch:
        message = f"{what} is {values[0]} on the prefill worker and {values[1]} on the decode worker. {rule}"
        return Mismatch(severity, message, key, prefill.resolved_options.get(key), decode.resolved_options.get(key))

    if sender.backend and receiver.backend and sender.library != receiver.library:
        severity: Severity = "warning" if "DEFAULT" in (sender.backend, receiver.backend) else "error"
        libraries = sender.library, receiver.library
        yield differing(severity, "The transceiver", libraries, BACKEND, "Each connects only to its own kind.")
    if sender.backend and receiver.backend and sender.runtime != receiver.runtime:
        severity = "warning" if "AUTO" in (sender.runtime, receiver.runtime) else "error"
        runtimes = sender.runtime, receiver.runtime
        yield differing(severity, "transceiver_runtime", runtimes, RUNTIME, "Each connects only to its own kind.")
    if (types := (cache_type(prefill), cache_type(decode)))[0] != types[1]:
        yield differing("error", "The KV cache's type", types, _CACHE_TYPE, "The transfer does not convert it.")
    if (sizes := (prefill.cache.tokens_per_block, decode.cache.tokens_per_block))[0] != sizes[1]:
        rule = "The C++ transceiver needs the same, and the Python one does for some caches."
        yield differing(_compiled_severity(receiver), "tokens_per_block", sizes, _PAGE_SIZE, rule)
    if cache_blocks and cache_blocks[0] != cache_blocks[1] and receiver.may_be_compiled:
        message = (
            f"The KV cache has {cache_blocks[0]} blocks on the prefill worker and {cache_blocks[1]} on the decode "
            "worker, with those of a draft model. The C++ transceiver needs the same number."
        )
        configs = (worker.stated.get("speculative_config") for worker in (prefill, decode))
        yield Mismatch(_compiled_severity(receiver), message, "speculative_config", *configs)


def as_finding(mismatch: Mismatch, fix: str) -> Finding:
    return Finding(_CODE, mismatch.severity, "", mismatch.message, fix)


def setting_text(key: str, value: Any) -> str:
    return f"no {key}" if value is None else f"{key}: {spelled(value)}"


def cache_type(deployment: Serving) -> str:
    return deployment.kv_cache_algo or deployment.model.dtype or "the model's own"


def _compiled_severity(transceiver: Transceiver) -> Severity:
    """Of a fault that is certain only for the C++ transceiver."""
    return "error" if transceiver.runtime == "CPP" else "warning"
