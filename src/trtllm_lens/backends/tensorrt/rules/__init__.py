"""Every rule of the TensorRT back end: on a build's configs alone, on the calls that they lead to, and on a network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trtllm_lens.backends.tensorrt.calls import Call, find_calls, readable
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.memory import measure_memory, with_activations
from trtllm_lens.backends.tensorrt.prediction import predict_plugins, predict_products
from trtllm_lens.backends.tensorrt.rules.attention import check_attention
from trtllm_lens.backends.tensorrt.rules.drafts import check_drafts
from trtllm_lens.backends.tensorrt.rules.hardware import Fallback, Need, find_fallbacks, find_needs
from trtllm_lens.backends.tensorrt.rules.limits import check_continuous_cache, check_lengths, check_volumes
from trtllm_lens.backends.tensorrt.rules.sharding import check_sharding
from trtllm_lens.backends.tensorrt.rules.start_up import check_start_up
from trtllm_lens.backends.tensorrt.rules.widths import check_group_size, check_types, check_widths
from trtllm_lens.graph.facts import Facts
from trtllm_lens.ops.plugins.attention import DecoderAttentionFields
from trtllm_lens.ops.plugins.gemms import WeightOnlyFields
from trtllm_lens.results import Finding, Memory, Review, located, merged
from trtllm_lens.spec.gpus import Gpu

# A release whose kernels are not known may have more of them, so for its networks these rules are not confirmed.
_KERNEL_CODES = {"head-size", "group-size", "quantized-shard", "kernel-alignment", "paged-fmha-kv-type", "fp8-fmha"}
_BY_FLAGS = "max_seq_len, max_num_tokens, the decoder's memory and ignored flags"
_BY_CONFIG = f"Sharding, blocks lost between stages, quantized widths before padding, {_BY_FLAGS}"


class BuildReview(Review, frozen=True, kw_only=True):
    """An engine's network is the same for every GPU, so it says what it `needs` of one.

    `unfused_memory` is its memory on the GPUs of the `fallbacks`.
    """

    needs: tuple[Need, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()
    unfused_memory: Memory | None = None

    def memory_on(self, gpu: Gpu | None) -> Memory:
        if gpu and self.unfused_memory and any(fallback.sm == gpu.sm for fallback in self.fallbacks):
            return replace(self.unfused_memory, rank=self.memory.rank, collectives=self.memory.collectives)
        return self.memory


def check_configs(build: Build) -> Iterator[Finding]:
    yield from check_sharding(build)
    if build.flags:
        yield from check_lengths(build, build.flags)
        yield from check_start_up(build, build.flags)


def foresee_build(build: Build) -> list[Finding]:
    findings = list(check_configs(build))
    for call in (*predict_products(build), *predict_plugins(build)):
        findings += _call_findings(call, build)
        findings += readable(check_widths(call, build))
    return merged(findings)


def foresee_needs(build: Build) -> tuple[Need, ...]:
    calls = [*predict_products(build), *predict_plugins(build)]
    return find_needs(calls, {build.model.dtype, *(call.input_dtype for call in calls)}, build.quantization.algo)


def inspect_network(facts: Facts, build: Build) -> BuildReview:
    """No rule reads a rank's place, so the identical ranks of one build share a review."""
    review = facts.kept(inspect_network, lambda: _inspect(facts, build))
    return review if review.deployment == build else _inspect(facts, build)


def _inspect(facts: Facts, build: Build) -> BuildReview:
    calls, not_checked = find_calls(facts)
    if build.unread:
        not_checked.insert(0, f"{_BY_CONFIG}: {build.unread}.")
    elif build.flags is None:
        not_checked.insert(0, f"{_BY_FLAGS}: the network carries no build_config.")
    findings = _width_findings(facts, calls, build)
    for call in calls:
        findings += _call_findings(call, build)
        findings += readable(check_continuous_cache(facts, call, build.flags))
    findings += check_volumes(facts, build.flags)
    if not build.release.has_known_kernels:
        not_checked.append("The limits of this release's own kernels: the rules are those of the last known one.")
        findings = [replace(found, severity="warning") if found.code in _KERNEL_CODES else found for found in findings]

    tensors, layers = facts.network.tensors, facts.network.layers
    computed = {tensor for index in facts.compute for tensor in layers[index].outputs}
    if unsized := sum(None in facts.dims[tensor] for tensor in computed):
        not_checked.append(f"The volume and the memory of {unsized} tensors, whose sizes are known only at run time.")
    memory, fallbacks = measure_memory(facts, calls, build), find_fallbacks(calls)
    if memory.kv_bytes_per_token is None:
        not_checked.append("The size of the KV cache, and so whether a GPU has room for it.")
    return BuildReview(
        deployment=build,
        findings=tuple(findings),
        memory=memory,
        not_checked=tuple(not_checked),
        ran_release_code=facts.network.frontend != "embedded",
        needs=find_needs(calls, {tensors[tensor].dtype for tensor in computed}, build.quantization.algo),
        fallbacks=fallbacks,
        unfused_memory=with_activations(memory, facts, [_unfused(call) for call in calls]) if fallbacks else None,
    )


def _unfused(call: Call) -> Call:
    fields = call.fields
    if not isinstance(fields, DecoderAttentionFields):
        return call
    return replace(call, fields=type(fields)({**fields.values, "context_fmha_type": 0}, fields.release))


def _call_findings(call: Call, build: Build) -> Iterator[Finding]:
    yield from check_attention(call)
    yield from readable(check_drafts(call, build.flags))
    yield from readable(check_group_size(call))
    if build.flags is None or build.flags.strongly_typed:
        yield from readable(check_types(call))


def _width_findings(facts: Facts, calls: Sequence[Call], build: Build) -> list[Finding]:
    """The config names the width behind a fault that the graph shows, and shows those that padding hides."""
    seen = [finding for call in calls for finding in readable(check_widths(call))]
    named = [
        located(facts, finding)
        for call in predict_products(build)
        for finding in readable(check_widths(call, build))
        if isinstance(call.fields, WeightOnlyFields) or any(finding.code == other.code for other in seen)
    ]
    explained = {(finding.code, finding.severity) for finding in named}
    return named + [finding for finding in seen if (finding.code, finding.severity) not in explained]
