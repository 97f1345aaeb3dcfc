"""A model's `transformers` definition as a `Frontend`. It takes the requests of the PyTorch back end."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from trtllm_lens.backends.base import Built, Prepared
from trtllm_lens.backends.choice import PYTORCH
from trtllm_lens.backends.pytorch.checkpoint.check import check_checkpoint
from trtllm_lens.backends.pytorch.checkpoint.matching import Fault, Matching
from trtllm_lens.backends.pytorch.definition.caches import find_caches, with_draft_runs
from trtllm_lens.backends.pytorch.definition.definition import STEP_TOKENS
from trtllm_lens.backends.pytorch.definition.draft_model import with_draft_model
from trtllm_lens.backends.pytorch.definition.editing import EditedNetwork
from trtllm_lens.backends.pytorch.definition.library import DEFINITIONS
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.quantizing import store_weights
from trtllm_lens.backends.pytorch.definition.sharding import Sharding
from trtllm_lens.backends.pytorch.definition.stages import for_rank, stage_network, stage_of_blocks
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.flags import DEPLOYMENT_FLAGS
from trtllm_lens.backends.pytorch.omissions import UNDRAWN_DRAFT
from trtllm_lens.backends.pytorch.request import ServeRequest
from trtllm_lens.backends.pytorch.rules.load_balancer import check_load_balancer
from trtllm_lens.backends.pytorch.rules.sharding import check_layout
from trtllm_lens.backends.pytorch.speculation import DRAFT_CONFIG
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.graph.network import DEFINITION, Network, Profile
from trtllm_lens.ops.torch import definitions
from trtllm_lens.results import ShardCheck
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.quantization import LAYERS_KEY, MODELOPT_KEY, MXFP4, STORED_KEY
from trtllm_lens.spec.validation import BlockCount, read_struct

_ADDED = "derived_fields"  # In a network's config, the fields that its config.json lacks.
# What is not the architecture's, what would run a repository's code, and what would fetch a kernel.
_UNREAD = (
    MODELOPT_KEY,
    DRAFT_CONFIG,
    LAYERS_KEY,
    STORED_KEY,
    "dtypes",
    "quantization_config",
    "auto_map",
    "custom_pipelines",
    "_name_or_path",
    "name_or_path",
)
_READ = (
    *(flag.option.partition(".")[0] for flag in DEPLOYMENT_FLAGS),
    *("moe_tensor_parallel_size", "pp_partition", "enable_attention_dp", "attn_backend", "moe_config", "model_kwargs"),
    *("cache_transceiver_config", "disable_mm_encoder"),
    # These are drawn, or else named by omissions.py.
    *("speculative_config", "enable_lm_head_tp_in_adp", "sparse_attention_config", "lora_config", "enable_lora"),
)


@dataclass(frozen=True)
class TransformersFrontend:
    """`version` is the TensorRT-LLM whose sharding it follows."""

    version: str
    verbose: bool = False

    def prepare(self, request: ServeRequest) -> DefinitionBuild:
        return DefinitionBuild(request, self.verbose)


class DefinitionBuild(Prepared):
    def __init__(self, request: ServeRequest, verbose: bool) -> None:
        self._verbose, self._notes, self._origin = verbose, request.notes, request.origin
        self._checkpoint, self._support = request.checkpoint, request.support
        config, options = dict(request.deployment.model_config), request.deployment.stated
        added = config.pop(_ADDED, None)
        config = {name: value for name, value in config.items() if not (isinstance(added, list) and name in added)}
        _check_config(config, self._origin)
        self._deployment = deployment = dataclasses.replace(request.deployment, model_config=config)
        if method := deployment.quantization.unknown_method:
            raise Unsupported(
                f"{self._origin}: quantization_config with quant_method {method!r} is in a form whose types and "
                "scales are not known here. Name an unquantized config, with --quant_algo."
            )
        if unread := [name for name in options if name not in _READ]:
            message = f"A model's definition does not show what these do: {', '.join(unread)}."
            self._notes += (Note(unread[0], "harmless", message),)
        self.world_size, self.stages = deployment.parallelism.world_size, deployment.parallelism.pp_size

    def build(self, ranks: Sequence[int]) -> Iterator[Built]:
        deployment, parallelism = self._deployment, self._deployment.parallelism
        model = self._own_model()
        findings = (*check_layout(deployment), *check_load_balancer(deployment))
        if fault := next((finding for finding in findings if finding.is_fault), None):
            raise BuildError(fault.message, fault.fix, code=fault.code)
        if (
            parallelism.pp_size > len(stages := stage_of_blocks(model.blocks, parallelism))
            or len(stages) != model.blocks
        ):
            problem = f"The model's {model.blocks} blocks do not make {parallelism.pp_size} such stages."
            raise BuildError(problem, "Use a lower --pp_size.", code="too-many-stages")
        built: dict[int, Network] = {}
        for rank in ranks:
            if (stage := rank // parallelism.stage_size) not in built:
                built = {stage: self._stage(model, stages, stage)}
            yield Built(
                for_rank(built[stage], rank, parallelism),
                (*self._notes, *_left_out(model, deployment), *_stand_in(model, deployment.model.architecture)),
            )

    def check_checkpoint(self) -> ShardCheck:
        return check_checkpoint(self._checkpoint, self._deployment, self.tensor_faults())

    def tensor_faults(self) -> Iterator[Fault]:
        yield from Matching(self._own_model(), self._checkpoint.tensors, self._deployment.quantization).faults()

    def _own_model(self) -> DefinedModel:
        """Where the release lacks the architecture too, that is the cause, and a later transformers would not help."""
        try:
            return self._define(self._deployment.config, self._origin)
        except Unsupported as error:
            if self._support is None or not self._support.lack:
                raise
            lack, undefined = self._support.lack, str(error).partition(". ")[0].rstrip(".")
            problem, fix = f"{lack}. Nor can it be drawn: {undefined}.", "Use a model that the release serves."
            if self._support.is_sure:
                raise BuildError(problem, fix, code="architecture") from error
            raise Unsupported(f"{problem} {fix}") from error

    def _define(self, config: Mapping[str, Any], origin: str) -> DefinedModel:
        return DEFINITIONS.model(_architecture(config), origin, self._verbose)

    def _stage(self, model: DefinedModel, stages: list[int], stage: int) -> Network:
        deployment, parallelism, dtype = self._deployment, self._deployment.parallelism, model.facts.dtype
        edited = EditedNetwork(model.flow)
        Sharding(model, deployment, edited, stage).apply()
        network, undrawn = store_weights(model, deployment, edited), None
        if deployment.speculation.has_model:
            try:
                network = with_draft_model(network, model, deployment, self._define)
            except InputError as error:
                undrawn = str(error).rstrip(".")
        if parallelism.pp_size > 1:
            network = stage_network(network, stages, stage)
        caches = tuple(find_caches(network.layers, dtype, deployment.state_dtype or dtype))
        most = deployment.limits.max_num_tokens
        profile = Profile((1, 1), (1, min(STEP_TOKENS, most)), (1, most))
        return replace(
            network,
            source=f"{model.facts.library}: the model's definition under TensorRT-LLM's sharding, not its kernels",
            frontend=DEFINITION,
            release=deployment.release.version,
            world_size=self.world_size,
            model_config=self._model_config(model),
            build_config=self._build_config(model) | {UNDRAWN_DRAFT: undrawn},
            inputs=tuple(replace(entry, profiles=(profile,)) for entry in network.inputs),
            caches=with_draft_runs(caches, model.blocks, deployment),
        )

    def _model_config(self, model: DefinedModel) -> dict[str, Any]:
        deployment, parallelism, (algo, group_size) = (
            self._deployment,
            self._deployment.parallelism,
            self._deployment.quantization.stated,
        )
        mapping = {name: getattr(parallelism, name) for name in ("world_size", "tp_size", "pp_size", "cp_size")}
        mapping |= dict(zip(("moe_tp_size", "moe_ep_size"), parallelism.expert_split, strict=True))
        ours = {
            "architecture": deployment.model.architecture or model.flow.network.name,
            "dtype": model.facts.dtype,
            "num_hidden_layers": model.blocks,
            "mapping": mapping
            | {"gpus_per_node": parallelism.gpus_per_node, "enable_attention_dp": parallelism.enable_attention_dp},
            "quantization": {
                "quant_algo": (deployment.mxfp4_algo if algo == MXFP4 else algo) or None,
                "kv_cache_quant_algo": deployment.kv_cache_algo or None,
                "group_size": group_size or None,
                "exclude_modules": list(deployment.quantization.excluded) or None,
            },
        }
        config = deployment.model_config
        return {**config, **ours, _ADDED: [name for name in ours if config.get(name) != ours[name]]}

    def _build_config(self, model: DefinedModel) -> dict[str, Any]:
        deployment = self._deployment
        return {
            "backend": PYTORCH,
            "release": deployment.release.version,
            "gpu": deployment.gpu.name,
            "sm": deployment.gpu.sm,
            "max_batch_size": deployment.limits.max_batch_size,
            "max_num_tokens": deployment.limits.max_num_tokens,
            "max_seq_len": deployment.limits.max_seq_len,
            "moe_backend": deployment.expert_backend if model.layers_of(definitions.EXPERTS) else None,
            "given": dict(deployment.stated),
            "options": dict(deployment.stated),
            "server_options": deployment.server_options,
            "in_file": list(deployment.in_file),
            "left_out": [] if model.facts.encoder_bytes else list(model.facts.left_out),
            "encoders": list(model.facts.left_out) if model.facts.encoder_bytes else [],
            "encoder_bytes": model.facts.encoder_bytes,
            "kept_whole": model.kept_whole if deployment.parallelism.attention_ranks > 1 else [],
        }


class _TextConfig(Struct):
    num_hidden_layers: BlockCount | None = None


class _Config(_TextConfig):
    """The fields that must be sound before transformers sees them."""

    architectures: Annotated[list[str], Meta(description="a list of class names")] | None = None
    text_config: _TextConfig | None = None
    quantization_config: dict[str, Any] | None = None


def _check_config(config: dict[str, Any], origin: str) -> None:
    if not (read_struct(config, _Config, origin).architectures or config.get("model_type")):
        raise InputError(
            f'{origin} has no "architectures" and no "model_type". Name a Hugging Face model, not a converted '
            "checkpoint or an engine."
        )


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _architecture(value) if name.endswith("_config") and isinstance(value, dict) else value
        for name, value in config.items()
        if name not in _UNREAD and "_implementation" not in name
    }


def _stand_in(model: DefinedModel, architecture: str) -> Iterator[Note]:
    defined = model.flow.network.name
    if architecture and architecture.replace("_", "").lower() != defined.replace("_", "").lower():
        message = (
            f"{architecture[:60]} is drawn as {defined}, the text generator that {model.facts.library} has for its "
            "model_type. A repository's own code is never run, and may differ."
        )
        yield Note("frontend", "caution", message)


def _left_out(model: DefinedModel, deployment: Serving) -> Iterator[Note]:
    if parts := model.facts.left_out:
        are_counted = model.facts.encoder_bytes and not deployment.options.disable_mm_encoder
        weights = "though their weights are counted" if are_counted else "with their weights"
        message = f"Only the text model is drawn. Left out, {weights}: {', '.join(parts)}."
        yield Note("frontend", "derived", message)
