"""The PyTorch back end behind the interface of both."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from trtllm_lens.backends.base import Backend, Choice, Planned, Request, Setting, Spelling
from trtllm_lens.backends.pytorch import rules
from trtllm_lens.backends.pytorch.candidates import cures_for, in_words, spell_options
from trtllm_lens.backends.pytorch.deployment import ATTENTION, EXPERTS, MIXER, MLP, Serving
from trtllm_lens.backends.pytorch.frontends import recording_frontend
from trtllm_lens.backends.pytorch.fusions import RULES
from trtllm_lens.backends.pytorch.memory import check_state_alone, measure_recorded
from trtllm_lens.backends.pytorch.omissions import find_omissions
from trtllm_lens.backends.pytorch.pair import check_pair
from trtllm_lens.backends.pytorch.planning import fixed_settings, planned_line
from trtllm_lens.backends.pytorch.releases import is_same, named_release
from trtllm_lens.backends.pytorch.request import ServeRequest, serve_request
from trtllm_lens.backends.pytorch.rules import error_codes
from trtllm_lens.backends.pytorch.rules.kernels import check_gpu_kernels, unknown_algos
from trtllm_lens.backends.pytorch.rules.sharding import check_gemms
from trtllm_lens.backends.pytorch.settings import records, settings_of
from trtllm_lens.errors import InputError
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block, leaf
from trtllm_lens.graph.network import DEFINITION, Network
from trtllm_lens.graph.totals import totals
from trtllm_lens.ops.description import OpKind
from trtllm_lens.printable import both, format_bytes
from trtllm_lens.results import ALLOWANCES, OWN_CODE, Finding, Fit, Memory, Review
from trtllm_lens.spec.deployment import CacheSettings, Change
from trtllm_lens.spec.gpus import GPUS, USUAL_GPUS, Gpu

_KINDS = {ATTENTION: OpKind.ATTENTION, EXPERTS: OpKind.EXPERTS, MIXER: OpKind.RECURRENCE, MLP: OpKind.GEMM}
_NOT_IN_DEFINITION = {
    "left_out": "The weights and activations of all but the text model",
    "encoders": "The activations of these, and whether their weights are split or quantized, as they are not here",
    "kept_whole": "Whether TensorRT-LLM would split these, which are counted whole on each rank",
}
_GPU_CODES = ("gpu-lacks-kernel", "expert-backend", "fp8-fmha", "fmha-fallback")
_NO_FIX = "No change of options that was tried clears it."


class PytorchBackend(Backend[ServeRequest, Serving]):
    title = "PyTorch"
    fusion_rules = RULES
    is_quick = False
    follows_gpu = True
    has_attention_dp = True
    has_pairs = True
    rules_explain_refusals = True

    def read_request(self, source: Any, flags: Mapping[str, Any], gpu: Gpu | None, verbose: bool) -> Request:
        return serve_request(source, flags, gpu, verbose)

    def request_behind(self, network: Network, flags: Mapping[str, Any]) -> ServeRequest:
        deployment = Serving.of(network)
        if "release" in flags and not is_same(named_release(flags["release"]), deployment.release.version):
            problem = f"--release cannot change a saved network, which is of {deployment.release}."
            raise InputError(f"{problem} Remove it, or record anew.")
        if network.frontend == DEFINITION:
            flags = {**flags, "frontend": DEFINITION}
        return ServeRequest(deployment=deployment, frontend=recording_frontend(flags))

    def fixed_settings(self, source: Any, flags: Mapping[str, Any], gpu: Gpu) -> Change:
        return fixed_settings(source, flags, gpu)

    def planned(self, source: Any, flags: Mapping[str, Any], choice: Choice, gpu: Gpu) -> Planned:
        return planned_line(source, flags, choice, gpu)

    def spell(self, deployment: Serving, change: Change) -> Spelling:
        return spell_options(deployment, change)

    def offer(self, deployment: Serving, changes: Sequence[Change]) -> str:
        return in_words(deployment, changes[0])

    def deployment_of(self, network: Network) -> Serving:
        return Serving.of(network)

    def requested(self, request: ServeRequest) -> Serving:
        return request.deployment

    def trial(self, request: ServeRequest, deployment: Serving) -> ServeRequest:
        frontend = request.frontend
        if deployment.release != request.deployment.release:  # The user's TensorRT-LLM cannot stand for another.
            frontend = recording_frontend({"frontend": DEFINITION})
        return ServeRequest(deployment=deployment, frontend=frontend, is_trial=True)

    def settings(self, deployment: Serving) -> Mapping[str, Setting]:
        return settings_of(deployment)

    def is_unset(self, deployment: Serving, name: str) -> bool:
        return records(deployment, name)

    def check(self, deployment: Serving) -> list[Finding]:
        return _with_some_fix(rules.check_deployment(deployment, rules.RULES))

    def foresee(self, deployment: Serving) -> list[Finding]:
        return _with_some_fix(rules.check_deployment(deployment))

    def inspect(self, facts: Facts, deployment: Serving) -> Review:
        network = facts.network
        if deployment.unread:
            memory = Memory(network.rank, totals(facts).weight_bytes, None, None, None)
            reason = f"the network's configuration cannot be read ({deployment.unread})"
            not_checked = (f"All but the weights' size and the collectives: {reason}.",)
            return Review(deployment=deployment, findings=(), memory=memory, not_checked=not_checked)
        windows = (self.locate(facts, finding) for finding in _idle_windows(network, deployment))
        return Review(
            deployment=deployment,
            findings=(*windows, *_with_some_fix(check_gemms(facts, deployment))),
            ran_release_code=network.frontend != DEFINITION,
            memory=measure_recorded(facts, deployment),
            not_checked=tuple(_not_checked(facts, deployment)),
        )

    def left_out(self, network: Network, deployment: Serving) -> tuple[str, ...]:
        return tuple(omission.what for omission in find_omissions(network, deployment))

    def check_pair(self, prefill: Serving, decode: Serving) -> Iterable[Finding]:
        return check_pair(prefill, decode, (), ())

    def locate(self, facts: Facts, finding: Finding) -> Finding:
        """A rule names a kind of module. The finding gets the name that this model gives it."""
        layers, kind = facts.network.layers, _KINDS.get(finding.module)
        found = facts.of_kind(kind) if kind else []
        if finding.module == MLP:
            found = [index for index in found if leaf(layers[index].module) == "down_proj"]
        module = any_block(layers[found[0]].module) if found else finding.module
        return replace(finding, module=module, layers=tuple(found))

    def check_gpu(self, deployment: Serving, reviews: Sequence[Review], gpu: Gpu) -> Iterable[Finding]:
        return () if reviews else check_state_alone(deployment, gpu)

    def has_kernels(self, deployment: Serving, reviews: Sequence[Review], gpu: Gpu) -> bool:
        there = deployment.on(gpu)
        is_in_doubt = any(finding.severity == "warning" for finding in check_gpu_kernels(there))
        return error_codes(there).isdisjoint(_GPU_CODES) and not is_in_doubt

    def least_sm(self, deployment: Serving, reviews: Sequence[Review]) -> int:
        usual = sorted((GPUS[name] for name in USUAL_GPUS), key=lambda gpu: gpu.sm)
        return next((gpu.sm for gpu in usual if self.has_kernels(deployment, reviews, gpu)), 0)

    def least_bytes(self, deployment: Serving, memory: Memory) -> float:
        return memory.needed_bytes

    def drivers(self, deployment: Serving) -> Mapping[str, object]:
        parallelism = deployment.parallelism
        return {
            "tp_size": parallelism.tp_size,
            "pp_size": parallelism.pp_size,
            **msgspec.structs.asdict(deployment.limits),
        }

    def short_cache_text(self, deployment: Serving, fit: Fit) -> str:
        return (
            f"The KV cache that is left on {fit.gpu.name} holds about {fit.longest_held} tokens of one sequence, so "
            f"the server lowers max_seq_len from {fit.sequence_length} to that."
        )

    def relieve(self, deployment: Serving, shortage: Finding, fit: Fit, memory: Memory) -> Finding:
        if shortage.code == "does-not-fit":
            return replace(shortage, fix="Use more ranks, lower limits or a larger GPU.")
        free = fit.gpu.memory_bytes - memory.needed_bytes
        caps, message = _cache_caps(deployment.cache, free, memory.kv_bytes_per_token or 0), shortage.message
        more = f"a higher {both(caps)}" if caps else "more ranks"
        if caps:
            message += f" It is capped by {both(caps)}, with {format_bytes(free)} free."
        if shortage.code == "batch-exceeds-cache":
            fix = f"Use --max_batch_size {fit.sequences} or less, a lower --max_seq_len, or {more}."
        elif fit.longest_held:
            fix = f"Use --max_seq_len {fit.longest_held} or less, or {more}."
        else:
            fix = f"Use {more}." if caps else "Use more ranks or a larger GPU."
        severity = "note" if fit.longest_held else shortage.severity  # The server starts, with a lower limit.
        return replace(shortage, severity=severity, message=message, fix=fix)

    def candidates(
        self,
        deployment: Serving,
        finding: Finding,
        faults: Collection[str],
        should_fit: Callable[[Serving], bool] | None,
    ) -> list[Change]:
        return cures_for(deployment, finding, faults, should_fit)


def _with_some_fix(findings: Iterable[Finding]) -> list[Finding]:
    return [replace(x, fix=_NO_FIX) if x.severity == "error" and not x.fix else x for x in findings]


def _cache_caps(cache: CacheSettings, free_bytes: int, bytes_per_token: int) -> list[str]:
    """The keys that leave the KV cache under half of the free memory, or under what it would get without them."""
    budget = free_bytes * cache.fraction
    sizes = {"max_tokens": cache.max_tokens * bytes_per_token, "max_gpu_total_bytes": cache.max_bytes}
    caps = [key for key, size in sizes.items() if 0 < size < budget]
    return [f"kv_cache_config.{key}" for key in caps or ["free_gpu_memory_fraction"] * (cache.fraction < 0.5)]


def _idle_windows(network: Network, deployment: Serving) -> Iterator[Finding]:
    longest = deployment.limits.max_seq_len
    windows = {cache.window for cache in network.caches if cache.window and cache.window < longest}
    if windows and not (deployment.options.kv_cache_config.max_attention_window or deployment.follows_windows):
        message = f"Some blocks attend to only {min(windows)} tokens, but their KV cache keeps all {longest}."
        fix = "kv_cache_config.max_attention_window lists each block's window, and repeats as far as needed."
        yield Finding("window-unused", "note", ATTENTION, message, fix)


def _not_checked(facts: Facts, deployment: Serving) -> Iterator[str]:
    quantization = deployment.quantization
    network, model = facts.network, deployment.model
    yield ALLOWANCES
    if network.frontend == DEFINITION:
        yield OWN_CODE
    for key, words in _NOT_IN_DEFINITION.items():
        if isinstance(names := (network.build_config or {}).get(key), list) and names:
            yield f"{words}: {', '.join(map(str, names))}."
    if unknown := dict.fromkeys(network.layers[index].op for index in facts.of_kind(OpKind.UNKNOWN)):
        yield f"The limits and the workspaces of operators that are not known: {', '.join(unknown)}."
    if not (model.heads and (model.kv_heads or model.latent) and (model.mlp_width or model.experts)):
        yield "Whether every width survives sharding: the config does not give them all under their usual names."
    if algos := unknown_algos(deployment):
        yield f"The kernels and the shards of {', '.join(algos)}, for which there are no rules."
    if quantization.algo == "MIXED_PRECISION":
        yield "Kernels and shards of all but the first algorithm of each kind of module: the checkpoint mixes several."
    yield from map(str, find_omissions(network, deployment))


BACKEND = PytorchBackend()
