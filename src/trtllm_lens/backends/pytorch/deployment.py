"""A `trtllm-serve` deployment: the model, its options and a GPU, which is all that the rules need."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from trtllm_lens.backends.pytorch.keys import check_options
from trtllm_lens.backends.pytorch.options import (
    LoadBalancerOptions,
    Options,
    dotted_keys,
    flattened,
    read_options,
    with_options,
)
from trtllm_lens.backends.pytorch.releases import NEWEST, OF_OLD_FILES, ServeRelease, named_release, release_at
from trtllm_lens.backends.pytorch.speculation import Speculation
from trtllm_lens.backends.pytorch.stepping import read_stepping
from trtllm_lens.errors import InputError
from trtllm_lens.graph.network import Network
from trtllm_lens.spec.deployment import KV_FRACTION, CacheSettings, Change, Deployment, Stepping
from trtllm_lens.spec.gpus import GPUS, Gpu, find_gpu
from trtllm_lens.spec.model import ModelSpec, overridden, text_config
from trtllm_lens.spec.quantization import MXFP4, NVFP4, Quantization
from trtllm_lens.spec.validation import convert

# Where a rule puts a finding. A network, where there is one, gives the module's real name.
ATTENTION = "model.layers.*.self_attn"
MLP = "model.layers.*.mlp"
EXPERTS = "model.layers.*.mlp.experts"
MIXER = "model.layers.*.mixer"


_MLP_NAMES = ("mlp", "ffn", "feed_forward", "mixer", "block_sparse_moe")
_GROUP, _NVFP4_GROUP = 128, 16  # The values that share a scale, where the checkpoint does not say.
_FLASH_LATENT, _FLASH_BLOCK = 576, 64  # The width of the latent that FlashMLA takes, and the tokens in its blocks.
_STATE_DTYPES = ("float16", "bfloat16", "float32")
_KV_ALGOS = {"fp8": "FP8", "fp8_ds_mla": "FP8", "nvfp4": NVFP4}


# The options behind the names that a `Change` has for both back ends.
_OPTION_OF_SETTING = {
    "tp_size": "tensor_parallel_size",
    "pp_size": "pipeline_parallel_size",
    "moe_ep_size": "moe_expert_parallel_size",
    "moe_tp_size": "moe_tensor_parallel_size",
    KV_FRACTION: "kv_cache_config.free_gpu_memory_fraction",
}
SERVER_ROLES = {"prefill": "CONTEXT", "decode": "GENERATION"}  # As `--server_role` names them.
ASSUMED_GPUS = (GPUS["H100"], GPUS["B200"])  # Where none is named, the first of these that has the kernels.


@dataclass(frozen=True, kw_only=True)
class Serving(Deployment):
    """`stated` are the options as the user gave them, and `in_file` those of them that the YAML file sets.

    The model's code chooses its kernels by GPU, so there always is one.
    """

    backend = "pytorch"

    gpu: Gpu
    options: Options
    speculation: Speculation
    stated: Mapping[str, Any]
    in_file: tuple[str, ...] = ()
    release: ServeRelease = NEWEST
    server_options: Mapping[str, Any] | None = None  # No front end reads these. Earlier files do not hold them.

    @classmethod
    def read(
        cls,
        model_config: Mapping[str, Any],
        stated: Mapping[str, Any],
        gpu: Gpu,
        in_file: Sequence[str] = (),
        origin: str = "config",
        release: ServeRelease = NEWEST,
    ) -> Serving:
        """`origin` names the model's config in errors."""
        options = read_options(stated, "options")
        config = overridden(model_config, options.model_kwargs)
        model = ModelSpec.read(config)
        return cls(
            model=model,
            quantization=Quantization.read(config, origin),
            model_config=model_config,
            gpu=gpu,
            in_file=tuple(in_file),
            release=release,
            **_resolved(stated, options, model, config, release, gpu),
        )

    @classmethod
    def of(cls, network: Network) -> Serving:
        settings, unread = network.build_config or {}, "it holds no model_config, options or GPU"
        release = release_at(str(settings.get("release") or network.release or OF_OLD_FILES))
        if network.model_config and isinstance(settings.get("given"), dict) and settings.get("gpu"):
            try:
                in_file = convert(settings.get("in_file") or (), tuple[str, ...], name="in_file")
                gpu = find_gpu(str(settings["gpu"]))
                server = convert(settings.get("server_options"), dict[str, Any] | None, name="server_options")
                serving = cls.read(network.model_config, settings["given"], gpu, in_file, release=release)
                return dataclasses.replace(serving, server_options=server)
            except InputError as error:
                unread = str(error)
        blank = cls.read({}, {}, ASSUMED_GPUS[0], release=release)
        return dataclasses.replace(blank, model=ModelSpec.read(network.model_config or {}), unread=unread)

    def changed(self, change: Change) -> Serving:
        stated = with_options(self.stated, as_option_keys(change))
        release = self.release
        if "release" in change:
            release = named_release(change["release"])
            check_options(stated, release, "options")
        options = read_options(stated, "options")
        resolved = _resolved(
            stated, options, self.model, overridden(self.model_config, options.model_kwargs), release, self.gpu
        )
        return dataclasses.replace(self, release=release, **resolved)

    def on(self, gpu: Gpu) -> Serving:
        parallelism, cache = self.options.parallelism(gpu.node_size), _cache(self.options, self.model, gpu)
        return dataclasses.replace(self, gpu=gpu, parallelism=parallelism, cache=cache)

    def of_draft(self, config: Mapping[str, Any]) -> Serving:
        """A separate draft model has the target's ranks and type of cache, and a format of its own."""
        quantization = Quantization.read(config, self.speculation.model_name)
        quantization = dataclasses.replace(quantization, kv_cache_algo=self.kv_cache_algo)
        return dataclasses.replace(self, model=ModelSpec.read(config), quantization=quantization)

    @property
    def config(self) -> dict[str, Any]:
        """The model's config, as `model_kwargs` changes it."""
        return overridden(self.model_config, self.options.model_kwargs)

    @property
    def resolved_options(self) -> dict[str, Any]:
        """Each option that is stated or that the checks read, as the server would have it, under its dotted key."""
        parallelism, limits = self.parallelism, self.limits
        derived = {
            "gpus_per_node": parallelism.gpus_per_node,
            "max_batch_size": limits.max_batch_size,
            "max_num_tokens": limits.max_num_tokens,
            "max_seq_len": limits.max_seq_len,
            "max_beam_width": limits.max_beam_width,
            "kv_cache_config.free_gpu_memory_fraction": self.cache.fraction,
            "kv_cache_config.tokens_per_block": self.cache.tokens_per_block,
            "kv_cache_config.enable_block_reuse": self.reuses_blocks,
            "kv_cache_config.dtype": self.kv_cache_algo.lower() or "auto",
            "kv_cache_config.mamba_ssm_cache_dtype": self.state_dtype or "auto",
        }
        if self.model.experts:
            derived["moe_tensor_parallel_size"], derived["moe_expert_parallel_size"] = parallelism.expert_split
            derived["moe_config.backend"] = self.expert_backend
        typed = json.loads(msgspec.json.encode(self.options))
        return flattened(typed) | flattened(self.stated) | derived

    @property
    def role(self) -> str:
        """It is prefill or decode for a worker of a pair, and empty for a server that does both."""
        named = str((self.server_options or {}).get("server_role")).upper()
        return next((role for role, name in SERVER_ROLES.items() if name == named), "")

    @property
    def stepping(self) -> Stepping:
        return read_stepping(self)

    @property
    def load_balancer(self) -> LoadBalancerOptions | str | None:
        """That of the options, unless the release passes it over for this model."""
        known = self.release.balanced_architectures
        return self.options.moe_config.load_balancer if not known or self.model.architecture in known else None

    @property
    def reuses_blocks(self) -> bool:
        """Later releases turn it off for a model with a recurrent state, unless it is asked for."""
        is_asked_for = "kv_cache_config.enable_block_reuse" in self.given
        is_turned_off = self.model.recurrence and self.release.turns_block_reuse_off and not is_asked_for
        return self.options.kv_cache_config.enable_block_reuse and not is_turned_off

    @property
    def kv_cache_algo(self) -> str:
        """The pools have the model's own type for any other algorithm, such as INT8 (pyexecutor/_util.py)."""
        algo = _KV_ALGOS.get(self.options.kv_cache_config.dtype, self.quantization.kv_cache_algo)
        return algo if algo in _KV_ALGOS.values() else ""

    @property
    def state_dtype(self) -> str:
        """The type of a recurrent state. It is empty where that is the model's own."""
        if (chosen := self.options.kv_cache_config.mamba_ssm_cache_dtype) != "auto":
            return chosen
        stored = text_config(overridden(self.model_config, self.options.model_kwargs)).get("mamba_ssm_cache_dtype")
        return stored if self.release.reads_state_dtype and stored in _STATE_DTYPES else ""

    @property
    def follows_windows(self) -> bool:
        """Whether each block's cache keeps only the window that the model's config gives that block."""
        cache, release, architecture = self.options.kv_cache_config, self.release, self.model.architecture
        if cache.max_attention_window:
            return False
        has_v2 = cache.use_kv_cache_manager_v2
        if has_v2 == "auto":
            has_v2 = architecture in release.v2_architectures
        return architecture in release.windowed_architectures or (release.v2_follows_windows and has_v2 is True)

    @property
    def attention_algo(self) -> str:
        return self._algo_of("self_attn.o_proj", "mixer.o_proj")

    @property
    def mlp_algo(self) -> str:
        return self._algo_of(*(f"{name}.down_proj" for name in _MLP_NAMES)) if self.model.mlp_width else ""

    @property
    def shared_expert_algo(self) -> str:
        return self._algo_of(*(f"{name}.shared_expert{s}.down_proj" for name in _MLP_NAMES for s in ("", "s")))

    @property
    def expert_algo(self) -> str:
        return self._algo_of(*(f"{name}.experts" for name in _MLP_NAMES))

    @property
    def mxfp4_algo(self) -> str:
        """`get_mxfp4_quant_algo` in _torch/model_config.py picks MXFP4's activations."""
        if self.gpu.sm < 100:
            return "W4A16_MXFP4"
        return "W4A8_MXFP4_FP8" if self.options.moe_config.backend == "TRITON" else "W4A8_MXFP4_MXFP8"

    @property
    def expert_backend(self) -> str:
        """As `resolve_moe_backend` in _torch/model_config.py, then `get_moe_cls` in create_moe.py."""
        backend, algo, sm, release = self.options.moe_config.backend, self.expert_algo, self.gpu.sm, self.release
        if backend == "AUTO":
            chosen = release.auto_expert_backends
            backend = chosen.get(self.model.architecture, chosen.get(algo, {})).get(sm, "CUTLASS")
        if (kernels := release.expert_kernels.get(backend)) is None:
            return backend
        if release.falls_back_to_cutlass and sm not in kernels.get(algo, ()):
            return "CUTLASS" if sm in release.expert_kernels["CUTLASS"].get(algo, ()) else backend
        return "CUTLASS" if backend in ("CUTEDSL", "TRTLLM") and algo not in kernels else backend

    def _algo_of(self, *modules: str) -> str:
        algo = self.quantization.algo_in_blocks(self.model.blocks, *modules)
        return self.mxfp4_algo if algo == MXFP4 else algo

    def mlp_ranks(self, width: int, is_shared_expert: bool) -> int:
        """Over how many ranks a dense MLP is split.

        DeepSeek and GLM take fewer where that keeps each scale whole, and a dense block's stay within a node
        (`_compute_mlp_tp_size`).
        """
        ranks = self.parallelism.attention_ranks
        if not self.model.picks_mlp_ranks:
            return ranks
        group = self.quantization.group_size or (_NVFP4_GROUP if self.quantization.stated.algo == NVFP4 else _GROUP)
        ranks, node = math.gcd(width // group, ranks), self.parallelism.gpus_per_node
        return math.gcd(ranks, node) if ranks > node and not is_shared_expert else ranks


def as_option_keys(change: Change) -> dict[str, Any]:
    """A change under the keys of the YAML file, with a dot for each level. The release is no option."""
    return {_OPTION_OF_SETTING.get(name, name): value for name, value in change.items() if name != "release"}


def _resolved(
    stated: Mapping[str, Any],
    options: Options,
    model: ModelSpec,
    config: Mapping[str, Any],
    release: ServeRelease,
    gpu: Gpu,
) -> dict[str, Any]:
    """The fields of a deployment that follow from its options."""
    speculation = Speculation.read(options, config, release)
    return {
        "stated": stated,
        "given": frozenset([*stated, *dotted_keys(stated)]),
        "options": options,
        "parallelism": options.parallelism(gpu.node_size),
        "speculation": speculation,
        "limits": options.limits(model.longest, speculation.tokens),
        "cache": _cache(options, model, gpu),
    }


def _cache(options: Options, model: ModelSpec, gpu: Gpu) -> CacheSettings:
    """Where FlashMLA runs, it sets the size of a block, whatever the options say (py_executor_creator.py)."""
    is_flash = sum(model.latent or ()) == _FLASH_LATENT and gpu.sm == 90 and options.attention_backend == "TRTLLM"
    return msgspec.structs.replace(options.cache, tokens_per_block=_FLASH_BLOCK) if is_flash else options.cache
