"""TensorRT-LLM's PyTorch back end, in a child process, as a `Frontend`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.backends.base import Built, Prepared
from trtllm_lens.backends.pytorch.checkpoint.check import check_checkpoint
from trtllm_lens.backends.pytorch.checkpoint.files import Checkpoint
from trtllm_lens.backends.pytorch.request import ServeRequest
from trtllm_lens.backends.pytorch.speculation import DRAFT_CONFIG
from trtllm_lens.backends.pytorch.upstream.architectures import registered_architectures
from trtllm_lens.errors import BuildError, InputError, Unsupported
from trtllm_lens.headless.installation import Installation, require_extra
from trtllm_lens.headless.process import ChildProcess
from trtllm_lens.results import Finding, ShardCheck
from trtllm_lens.spec import hub
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import BlockCount, convert
from trtllm_lens.tensor_headers import StoredTensor

# What a saved network adds to the config, and what would run the repository's code.
_DROPPED = ("architecture", "mapping", "quantization", "auto_map")
_MOST_LOADED_TENSORS = 20_000  # Each takes the loader about a millisecond.
# The environment variables by which TensorRT-LLM chooses among its kernels begin so.
_SWITCHES = ("TRTLLM_", "TLLM_", "ENABLE_", "DISABLE_", "FORCE_", "OVERRIDE_", "TRITON_MOE_")


# A model's files, by name, each as the JSON that it holds.
ModelFiles = dict[str, dict[str, Any]]


class RecordingOrder(Struct, frozen=True):
    """`origin` and `options_origin` name the model and the options in messages. `draft` is a draft model's files.

    A `trial` looks for no thresholds. With no `shortcuts`, every rank and token count is recorded with all its blocks.
    """

    files: ModelFiles
    origin: str
    options: dict[str, Any]
    options_origin: str
    draft: ModelFiles | None = None
    trial: bool = False
    in_file: tuple[str, ...] = ()  # The options that the YAML file sets.
    shortcuts: bool = True
    server_options: Mapping[str, Any] | None = None  # They are stored in the network, and never applied.
    tensors: dict[str, StoredTensor] = {}  # With any, the rank loads them, and nothing is recorded.


class PytorchFrontend:
    """It keeps its child for later requests, unless they name another GPU or environment.

    `custom_modules` are the folders of the user's own packages, which may register more models.
    """

    def __init__(self, installation: Installation, verbose: bool = False, custom_modules: Sequence[str] = ()) -> None:
        self.installation, self.version, self.verbose = installation, installation.release.version, verbose
        self._custom_modules = list(custom_modules)
        self._child: ChildProcess | None = None

    def prepare(self, request: ServeRequest) -> PytorchBuild:
        """It records the first rank of each stage, and so refuses a deployment before any rank of it is drawn."""
        require_extra("pytorch", "Running TensorRT-LLM's PyTorch back end")
        build = PytorchBuild(self, request)
        architecture, served = request.deployment.model.architecture, registered_architectures(self.installation.root)
        if served and architecture not in served and not self._custom_modules:
            raise Unsupported(
                f"{self.installation.release} does not know this model: "
                f'"Unknown architecture for AutoModelForCausalLM: {architecture}".'
            )
        if not request.is_trial:
            build.record_stages()
        return build

    def child_for(self, gpu: Gpu, variables: Mapping[str, str]) -> ChildProcess:
        root, release = self.installation.root, self.installation.release
        settings = (msgspec.json.encode(x).decode() for x in (gpu, variables, self._custom_modules))
        arguments = (str(root), release.version, *settings)
        if self._child is None or self._child.arguments != arguments:
            self._child = ChildProcess(f"{__package__}.child", arguments, str(release), self.verbose)
        return self._child


class PytorchBuild(Prepared):
    def __init__(self, frontend: PytorchFrontend, request: ServeRequest) -> None:
        deployment, speculation = request.deployment, request.deployment.speculation
        self._frontend, self._gpu = frontend, deployment.gpu
        self.world_size, self.stages = deployment.parallelism.world_size, deployment.parallelism.pp_size
        overrides = deployment.options.env_overrides or {}
        self._variables = {name: str(value) for name, value in overrides.items() if name.startswith(_SWITCHES)}
        if speculation.model_name and speculation.model_config is None:
            raise Unsupported(f"The draft model {speculation.model_name} is not on this machine, to be recorded.")
        self._order = RecordingOrder(
            files=_model_files(deployment.model_config, request.origin),
            origin=request.origin,
            options=dict(deployment.stated),
            options_origin=request.options_file or "The options",
            draft=_model_files(speculation.model_config, speculation.model_name) if speculation.model_config else None,
            trial=request.is_trial,
            in_file=deployment.in_file,
            shortcuts=request.shortcuts,
            server_options=deployment.server_options,
        )
        self._notes = request.notes
        self._request = request
        self._recorded: dict[int, Built] = {}

    def record_stages(self) -> None:
        with contextlib.suppress(BuildError):  # The release's own refusal is told when its rank is built.
            for rank in range(0, self.world_size, self.world_size // self.stages):
                self._recorded[rank] = self._record(rank)

    def build(self, ranks: Sequence[int]) -> Iterator[Built]:
        for rank in ranks:
            yield self._recorded.pop(rank) if rank in self._recorded else self._record(rank)

    def check_checkpoint(self) -> ShardCheck:
        """The model's definition names the tensor at fault. The release's loader passes over an absent module."""
        checkpoint, deployment = self._request.checkpoint, self._request.deployment
        found = check_checkpoint(checkpoint, deployment, ())
        if not found.checked or not self._recorded:  # A model that cannot be made loads nothing.
            return found
        release, found = self._frontend.installation.release, self._by_definition(found)
        try:
            self._load(checkpoint)
        except BuildError as error:
            message = f"{release} does not load {checkpoint.name}. {error.problem}"
            refusal = Finding("upstream-refuses", "error", "", message, error.fix)
            return replace(found, problems=(*found.problems, refusal))
        except Unsupported as error:
            return replace(found, not_checked=(*found.not_checked, f"The loader of {release}: {error}."))
        return found

    def _load(self, checkpoint: Checkpoint) -> None:
        if len(checkpoint.tensors) > _MOST_LOADED_TENSORS:
            raise Unsupported(f"it is run on at most {_MOST_LOADED_TENSORS:,} tensors")
        order = replace(self._order, tensors=dict(checkpoint.tensors))
        for rank in self._recorded:
            self._frontend.child_for(self._gpu, self._variables).ask([order, rank])

    def _by_definition(self, found: ShardCheck) -> ShardCheck:
        from trtllm_lens.backends.pytorch.definition.frontend import DefinitionBuild

        try:
            return DefinitionBuild(self._request, self._frontend.verbose).check_checkpoint()
        except InputError as error:
            return replace(found, not_checked=(f"The tensors against the model's definition: {error}",))

    def _record(self, rank: int) -> Built:
        try:
            notes, network = self._frontend.child_for(self._gpu, self._variables).ask([self._order, rank])
        except Unsupported as error:
            raise Unsupported(f"{self._frontend.installation.release} could not be recorded. {error}") from error
        assert network
        return Built(network, (*self._notes, *msgspec.convert(notes, list[Note])))


def _model_files(config: Mapping[str, Any], origin: str) -> ModelFiles:
    """The config, and the files beside it that say how it is quantized."""
    fields = {name: value for name, value in config.items() if name != DRAFT_CONFIG}
    files = {name: fields.pop(stem) for name in hub.QUANTIZATION_FILES if (stem := Path(name).stem) in fields}
    names = fields.get("architectures")
    if not (isinstance(names, list) and names and isinstance(names[0], str)):
        raise InputError(
            f'{origin} has no "architectures". The PyTorch back end takes a Hugging Face model, not a converted '
            "checkpoint or an engine."
        )
    convert(fields.get("num_hidden_layers"), BlockCount | None, origin, "num_hidden_layers")
    return {hub.CONFIG: _without_code(fields), **files}


def _without_code(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in fields.items() if name not in _DROPPED}
    return kept | {name: _without_code(value) for name, value in kept.items() if _is_config(name, value)}


def _is_config(name: str, value: Any) -> bool:
    return name.endswith("_config") and isinstance(value, dict) and "auto_map" in value
