"""A prefill and a decode worker together: each one's request, what stops their transfer, and what it moves."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from trtllm_lens.backends.base import Request
from trtllm_lens.backends.pytorch.deployment import SERVER_ROLES, Serving
from trtllm_lens.backends.pytorch.releases import perhaps
from trtllm_lens.backends.pytorch.request import ServeRequest
from trtllm_lens.backends.pytorch.rules import error_codes, transfer
from trtllm_lens.backends.pytorch.transceiver import Transceiver
from trtllm_lens.dtypes import byte_size
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.graph.network import Cache, Network
from trtllm_lens.results import Finding, Link
from trtllm_lens.spec.deployment import Change

Stages = Sequence[Network]  # The first rank of each of a worker's pipeline stages. There is none if it would fail.


def in_role(request: Request, role: str) -> ServeRequest:
    if not isinstance(request, ServeRequest):
        raise Unsupported(f"A pair is checked on the PyTorch back end. Remove the {role} worker's backend: tensorrt.")
    deployment = request.deployment
    server_options = {**(deployment.server_options or {}), "server_role": SERVER_ROLES[role]}
    return dataclasses.replace(request, deployment=dataclasses.replace(deployment, server_options=server_options))


def check_pair(prefill: Serving, decode: Serving, sending: Stages, receiving: Stages) -> Iterator[Finding]:
    if (models := (_cached_sizes(prefill), _cached_sizes(decode)))[0] != models[1]:
        message = f"The prefill worker's model has {models[0]}, and the decode worker's has {models[1]}."
        yield Finding("cache-transfer", "error", "", message, "Give both the same model, with the same model_kwargs.")
        return
    yield from transfer.missing_transceivers(prefill, decode)
    blocks = (len(_cached_blocks(sending)), len(_cached_blocks(receiving))) if sending and receiving else None
    for mismatch in transfer.mismatches(prefill, decode, blocks):
        yield transfer.as_finding(mismatch, _fix(mismatch, prefill, decode))
    if prefill.limits.max_seq_len > decode.limits.max_seq_len:
        message = (
            f"max_seq_len is {prefill.limits.max_seq_len} on the prefill worker and {decode.limits.max_seq_len} on the "
            "decode worker, which refuses the longer prompts after they have been read."
        )
        yield Finding("cache-transfer", "note", "", message)


def measure_link(prefill: Serving, decode: Serving, sending: Stages, receiving: Stages) -> Link | None:
    """What the decode ranks that serve one request receive, of the blocks that both workers have."""
    if not (sending and receiving):
        return None
    sent = {cache.block for cache in _caches(sending)}
    has_state = perhaps(decode.release).sends_recurrent_state
    moved = [cache for cache in _caches(receiving) if cache.block in sent and (cache.per == "token" or has_state)]
    token, request = (
        decode.parallelism.attention_ranks * sum(byte_size(x.dtype, x.shape) for x in moved if x.per == per)
        for per in ("token", "request")
    )
    transceiver = str(Transceiver.read(prefill.stated))
    return Link(transceiver, transfer.cache_type(decode), decode.cache.tokens_per_block, token, request)


def _fix(mismatch: transfer.Mismatch, prefill: Serving, decode: Serving) -> str:
    """Either worker may take the other's value, where that brings it no error of its own."""
    offers = [
        f"{transfer.setting_text(mismatch.key, value)} on the {worker.role} worker"
        for worker, value in ((decode, mismatch.prefill_value), (prefill, mismatch.decode_value))
        if mismatch.prefill_value != mismatch.decode_value and _takes(worker, Change({mismatch.key: value}))
    ]
    return f"Use {', or '.join(offers)}." if offers else f"Give both workers the same {mismatch.key} and checkpoint."


def _takes(worker: Serving, change: Change) -> bool:
    try:
        return error_codes(worker.changed(change)) <= error_codes(worker)
    except InputError:
        return False


def _cached_sizes(worker: Serving) -> str:
    model = worker.model
    return f"{model.blocks} blocks with {model.kv_heads} KV heads of {model.head_size}"


def _caches(stages: Stages) -> list[Cache]:
    return [cache for network in stages for cache in network.caches]


def _cached_blocks(stages: Stages) -> set[int]:
    return {cache.block for cache in _caches(stages) if cache.per == "token"}
