"""The TensorRT back end behind the interface of both."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtllm_lens.backends.base import Backend, Choice, Planned, Setting, Spelling
from trtllm_lens.backends.lines import command_line, layout_flags
from trtllm_lens.backends.tensorrt import candidates, frontends, rules
from trtllm_lens.backends.tensorrt.config.resolve import settle_context_fmha
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.embedded.settings import read_model_source, read_settings
from trtllm_lens.backends.tensorrt.fusions import attention, collectives, extensions, mlp, quantization
from trtllm_lens.backends.tensorrt.request import CODE_FLAGS, BuildRequest, lora_flags
from trtllm_lens.backends.tensorrt.rules.hardware import check_fallbacks, check_needs, distinct_needs
from trtllm_lens.backends.tensorrt.rules.sharding import check_stage_blocks
from trtllm_lens.backends.tensorrt.settings import settings_of
from trtllm_lens.errors import InputError, LensError, Unsupported
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.releases import release_of
from trtllm_lens.results import RESERVE_BYTES, Finding, Fit, Memory, Review
from trtllm_lens.spec.deployment import Change
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.quantization import FP8, NVFP4

_SURE_SHARE = 0.8  # The activation estimate was never so far above a logged figure that this share of it was too.
_OF_THE_CHECKPOINT = ("quant_algo", "kv_cache_quant_algo", "tp_size", "pp_size", "moe_ep_size", "moe_tp_size")
_KEPT_BY_A_PLAN = ("max_batch_size", "max_seq_len", "max_num_tokens", "moe_tp_size")


class TensorrtBackend(Backend[BuildRequest, Build]):
    title = "TensorRT"
    fusion_rules = (*attention.RULES, *mlp.RULES, *collectives.RULES, *quantization.RULES, *extensions.RULES)
    is_quick = True
    follows_gpu = False
    has_attention_dp = False
    has_pairs = False
    rules_explain_refusals = False
    _latest: Build | None = None

    def read_request(self, source: Any, flags: Mapping[str, Any], gpu: Gpu | None, verbose: bool) -> BuildRequest:
        """A model that is named by a folder with weights is a checkpoint."""
        is_path = isinstance(source, str | os.PathLike)
        if is_path and any(Path(source).glob("*.safetensors")):
            flags = {**flags, "checkpoint_dir": source}
        return frontends.build_request(source, flags, verbose=verbose)

    def request_behind(self, network: Network, flags: Mapping[str, Any]) -> BuildRequest:
        code = {name: value for name, value in flags.items() if name in CODE_FLAGS}
        return BuildRequest(source=None, flags=code, frontend=frontends.frontend_behind(network, code))

    def fixed_settings(self, source: Any, flags: Mapping[str, Any], gpu: Gpu) -> Change:
        if flags.get("config") is not None:
            raise InputError("A plan for the TensorRT back end takes trtllm-build's flags, and no --config. Remove it.")
        return Change({name: flags[name] for name in _KEPT_BY_A_PLAN if flags.get(name) is not None})

    def planned(self, source: Any, flags: Mapping[str, Any], choice: Choice, gpu: Gpu) -> Planned:
        # ModelOpt gives its FP8 and NVFP4 checkpoints an FP8 cache, unless it is told otherwise.
        cache = FP8 if choice.quant_algo in (FP8, NVFP4) else None
        chosen = {**choice.limits, "quant_algo": choice.quant_algo, "kv_cache_quant_algo": cache}
        given = {name: value for name, value in flags.items() if value is not None}
        flags = {**layout_flags(choice.layout, "moe_ep_size"), **chosen, **given}
        remark = "to be served with chunked context" if int(flags["max_num_tokens"]) < choice.prompt_len else ""
        line = command_line(["trtllm-build", "--checkpoint_dir", "CHECKPOINT"], flags, _OF_THE_CHECKPOINT, remark)
        return Planned(frontends.build_request(source, flags), line, {})

    def spell(self, deployment: Build, change: Change) -> Spelling:
        return candidates.spell(change)

    def offer(self, deployment: Build, changes: Sequence[Change]) -> str:
        return candidates.offer(changes)

    def deployment_of(self, network: Network) -> Build:
        """Ranks that are derived from one another hold the very same configs, which are read once for them all."""
        latest = self._latest
        if not (latest and latest.is_recorded_by(network)):
            latest = self._latest = Build.of(network)
        return latest

    def requested(self, request: BuildRequest) -> Build | None:
        try:
            model = read_model_source(request, release_of(request.frontend.version)).config
        except LensError:
            return None
        settings = None
        with suppress(LensError):
            asked = read_settings(request, model)[0]
            if model.release.settles_context_fmha:  # Its defaults would look like conflicts.
                settle_context_fmha(model, asked, [])
            settings = asked.engine_settings(model.release)
        try:
            return Build.read(model.to_dict(), settings, model.release)
        except InputError:
            return None

    def trial(self, request: BuildRequest, deployment: Build) -> BuildRequest:
        """The first build may have overridden a switch or a default. With the change, it may no longer."""
        if deployment.build_config is None:
            raise Unsupported("The network carries no build_config to build from.")
        asked = [name for name, word in request.flags.items() if word == "enable"]
        if request.source is not None and request.settings is None:
            defaults = deployment.release.plugin_defaults
            asked += [name for name in defaults if defaults[name] is True and name not in request.flags]
        asked = [name for name in asked if name not in deployment.change]
        settings = dict(deployment.build_config)
        plugins = settings.get("plugin_config") or {}
        settings["plugin_config"] = {**plugins, **{name: True for name in asked if plugins.get(name) is False}}
        code = {name: value for name, value in request.flags.items() if name in CODE_FLAGS}
        return dataclasses.replace(
            request,
            source=dict(deployment.model_config),
            flags=code | lora_flags(settings),
            settings=settings,
            settings_file="build_config",
            is_trial=True,
        )

    def settings(self, deployment: Build) -> Mapping[str, Setting]:
        return settings_of(deployment)

    def check(self, deployment: Build) -> list[Finding]:
        return list(rules.check_configs(deployment))

    def foresee(self, deployment: Build) -> list[Finding]:
        return rules.foresee_build(deployment)

    def inspect(self, facts: Facts, deployment: Build) -> Review:
        return rules.inspect_network(facts, deployment)

    def check_together(self, reviews: Sequence[Review]) -> Iterable[Finding]:
        return check_stage_blocks(reviews)

    def check_gpu(self, deployment: Build, reviews: Sequence[Any], gpu: Gpu) -> Iterator[Finding]:
        needs = distinct_needs(need for review in reviews for need in review.needs)
        fallbacks = dict.fromkeys(fallback for review in reviews for fallback in review.fallbacks)
        yield from check_needs(needs if reviews else rules.foresee_needs(deployment), gpu, deployment.release)
        yield from check_fallbacks(fallbacks, gpu, deployment.release)

    def has_kernels(self, deployment: Build, reviews: Sequence[Review], gpu: Gpu) -> bool:
        return all(finding.code == "fmha-fallback" for finding in self.check_gpu(deployment, reviews, gpu))

    def least_sm(self, deployment: Build, reviews: Sequence[Any]) -> int:
        return max((need.sm for review in reviews for need in review.needs), default=0)

    def least_bytes(self, deployment: Build, memory: Memory) -> float:
        """A server may be started with a smaller batch than the engine's, which shrinks the run time's buffers."""
        if deployment.flags and deployment.flags.weight_streaming:
            return 0
        return memory.weights_bytes + memory.state_bytes + _SURE_SHARE * memory.activation_bytes + RESERVE_BYTES

    def drivers(self, deployment: Build) -> Mapping[str, object]:
        return candidates.drivers(deployment)

    def short_cache_text(self, deployment: Build, fit: Fit) -> str:
        beams = deployment.limits.max_beam_width
        return (
            f"About {fit.kv_tokens_left} tokens of KV cache are left on {fit.gpu.name}, "
            f"less than one sequence of max_seq_len {fit.sequence_length}{f' in {beams} beams' if beams > 1 else ''}."
        )

    def relieve(self, deployment: Build, shortage: Finding, fit: Fit, memory: Memory) -> Finding:
        return candidates.relieve(deployment, shortage, fit, memory)

    def candidates(
        self, deployment: Build, finding: Finding, faults: Collection[str], should_fit: Callable[[Build], bool] | None
    ) -> list[Change]:
        return candidates.candidates(finding, deployment)

    def other_layouts(self, deployment: Build) -> Iterable[Change]:
        return candidates.other_layouts(deployment)


BACKEND = TensorrtBackend()
