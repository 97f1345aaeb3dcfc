"""TensorRT-LLM's own Python, in a child process, as a `Frontend`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trtllm_lens.backends.base import Built
from trtllm_lens.backends.tensorrt.checkpoint.tying import is_tied_by_shards
from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.mapping import Mapping
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig, asks_for_tying
from trtllm_lens.backends.tensorrt.prepared import PreparedBuild, with_setting_notes
from trtllm_lens.backends.tensorrt.request import BuildRequest, as_settings, chosen_settings, reject_conflicts
from trtllm_lens.backends.tensorrt.upstream.adapters import release_notes
from trtllm_lens.backends.tensorrt.upstream.model import class_path, command_words, read_model
from trtllm_lens.backends.tensorrt.upstream.overrides import setting_notes, unread_notes
from trtllm_lens.backends.tensorrt.upstream.protocol import CANNOT_IMPORT, ChildRequest, Conversion, RankOrder, Reply
from trtllm_lens.backends.tensorrt.upstream.quantization import algorithms, refuse_unquantized, require_quantized
from trtllm_lens.errors import BuildError, InputError, LensError
from trtllm_lens.files import read_json_object
from trtllm_lens.graph.network import Network
from trtllm_lens.headless.installation import Installation, require_extra
from trtllm_lens.headless.process import ChildProcess
from trtllm_lens.headless.shortcut import blocks_to_keep, carried_over, shortened, stands_for
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import MAX_LAYERS

_LAYER_QUANTIZATION = "quant_cfg.json"
_UNTIED = (
    "lm_head is drawn with a weight of its own, as a checkpoint would give it. "
    "From a config alone, TensorRT-LLM itself ties it to the embedding, whatever the config says."
)


class UpstreamFrontend:
    """Each process that builds starts one child, at its first rank, and keeps it for any later request."""

    def __init__(self, installation: Installation, verbose: bool = False) -> None:
        self.installation, self.version, self.verbose = installation, installation.release.version, verbose
        self.notes: tuple[Note, ...] = ()
        self._child = self._new_child()

    def prepare(self, request: BuildRequest) -> UpstreamBuild:
        return UpstreamBuild(self, request)

    def ask(self, question: Conversion | RankOrder) -> tuple[Reply, Network | None]:
        try:
            details, network = self._child.ask(question)
        except BuildError as error:
            if error.code != CANNOT_IMPORT:
                raise
            # Installed, but with no GPU or driver: its Python still says what it would build.
            message = f"The installed {self.installation.release} does not load here, so it runs headless: {error}"
            self.notes = (Note("frontend", "caution", message),)
            self.installation = replace(self.installation, headless=True)
            require_extra("upstream", "Running TensorRT-LLM from source")
            self._child = self._new_child()
            return self.ask(question)
        return msgspec.convert(details, Reply), network

    def convert(self, conversion: Conversion) -> Reply:
        return self.ask(conversion)[0]

    def _new_child(self) -> ChildProcess:
        """It is not isolated: it may need the GPU, and the user's own model class."""
        root, release = self.installation.root, self.installation.release
        arguments = [str(root), release.version, "headless" if self.installation.headless else "native"]
        return ChildProcess(f"{__package__}.child", arguments, str(release), self.verbose, isolated=False)


class _Sample(NamedTuple):
    """One rank of a model that is cut to a few blocks."""

    reply: Reply
    network: Network


class UpstreamBuild(PreparedBuild):
    """Where trtllm-lens itself cannot read the model's config, the release may know better.

    That `_doubt` is raised only if the release fails too.
    """

    given: dict[str, Any]

    def __init__(self, frontend: UpstreamFrontend, request: BuildRequest) -> None:
        self._frontend = frontend
        self.checkpoint = request.checkpoint
        release = frontend.installation.release
        model = read_model(request, release, frontend.convert if frontend.installation.headless else None)
        self._line_notes, self._notes = request.notes, model.notes
        flagged = {name: _first(value) for name, value in as_settings(request.flags).items() if value != []}
        self.given = flagged | chosen_settings(request.settings or {}, release)
        if request.settings_file is None:
            reject_conflicts(request.settings or {})
        else:
            self.given |= flagged

        section = ConfigFields(model.fields, model.origin, release=release)
        section.text("architecture")
        section.integer("num_hidden_layers", 1, least=0, most=MAX_LAYERS)
        mapping = Mapping.from_fields(section.section("mapping"))
        self.world_size = max(ConfigFields(self.given, "--auto_parallel").integer("world_size", 1), mapping.world_size)
        self.stages, self.model_config = mapping.pp_size, None
        self._doubt: InputError | None = None
        try:
            self.model_config = PretrainedConfig.from_fields(section)
        except InputError as error:
            self._doubt = error

        by_layer = request.folder and request.folder / _LAYER_QUANTIZATION
        quant_config = read_json_object(by_layer) if by_layer and by_layer.exists() else None
        for algo in algorithms(model.fields, quant_config):
            if algo in release.unquantized_algos:
                raise refuse_unquantized(algo, model.origin, release)
        weights = request.weights_folder
        self._has_checkpoint = bool(weights and os.path.isfile(os.path.join(weights, "rank0.safetensors")))
        tied = asks_for_tying(model.fields) or bool(weights and is_tied_by_shards(weights, mapping.pp_size))
        words = (*command_words(request.flags), *["--log_level=verbose"] * frontend.verbose)
        # Only a file that the user named goes through the command as it is. A trial's settings are in no file.
        sets_plugins = request.settings is not None and not os.path.isfile(request.settings_file or "")
        self._request = ChildRequest(
            model.fields, model.origin, words, request.settings, quant_config, class_path(request), tied, sets_plugins
        )
        # A class of the user's own may treat any block of any rank apart, and so may the sharding planner.
        is_own_class = self._request.model_cls or "model_cls_file" in request.flags
        self._may_cut = request.shortcuts and not is_own_class and self.world_size == mapping.world_size

    def build(self, ranks: Sequence[int]) -> Iterator[Built]:
        for _, of_stage in itertools.groupby(ranks, lambda rank: rank * self.stages // self.world_size):
            first, *others = of_stage
            built = self._whole(first)
            with self._sampling(built.network, others) as samples:
                yield built
                for rank, network in itertools.zip_longest(others, _derived(built.network, samples)):
                    yield Built(network, built.notes) if network else self._whole(rank)

    def _whole(self, rank: int) -> Built:
        try:
            reply, network = self._frontend.ask(RankOrder(self._request, rank))
        except BuildError as error:
            if self._doubt and error.code == "upstream-refuses":
                raise self._doubt from None
            raise
        installation = self._frontend.installation
        assert network
        require_quantized(network, self._request.origin, installation.release)
        notes = [*release_notes(installation.release), *self._notes, *self._frontend.notes]
        notes += setting_notes(installation, self.given, reply, network.build_config or {})
        notes += unread_notes(installation.release, self._request.settings or {}, network.build_config or {})
        # The last releases tie only to an embedding that was loaded, so there is nothing to explain.
        if reply.kept_untied and not (self._has_checkpoint or installation.release.has_last_network):
            notes.append(Note("lm_head", "derived", _UNTIED))
        return with_setting_notes(network, self._line_notes, notes, self.given)

    @contextlib.contextmanager
    def _sampling(self, whole: Network, others: Sequence[int]) -> Iterator[Iterator[_Sample | None]]:
        """The same rank and then the others, cut to as few blocks as show every kind, if that is at most half of them.

        The child defines them while this process checks and draws.
        """
        blocks = blocks_to_keep(whole) * self.stages if others and self._may_cut else 0
        if not 0 < 2 * blocks <= self._request.model.get("num_hidden_layers", 0):
            yield iter(())
            return
        request = replace(self._request, model=shortened(self._request.model, blocks))
        asker = ThreadPoolExecutor(1)
        try:
            yield asker.map(functools.partial(self._cut, request), [whole.rank, *others])
        finally:
            asker.shutdown(cancel_futures=True)

    def _cut(self, request: ChildRequest, rank: int) -> _Sample | None:
        """Not every model survives being cut. If the fault is the rank's own, its whole build will say so."""
        try:
            reply, network = self._frontend.ask(RankOrder(request, rank))
        except LensError:
            return None
        return _Sample(reply, network) if network else None


def _derived(whole: Network, samples: Iterator[_Sample | None]) -> Iterator[Network | None]:
    """Each further rank's whole network, where its few blocks differ from the first's in nothing but their settings."""
    first = next(samples, None)
    if first is None or not stands_for(first.network, whole):
        return
    frame = replace(first.network, layers=())
    for other in samples:
        if other and other.reply == first.reply and replace(other.network, rank=whole.rank, layers=()) == frame:
            network = carried_over(whole, first.network, other.network)
            yield network and replace(network, rank=other.network.rank)
        else:
            yield None


def _first(value: Any) -> Any:
    """A flag that only the release knows arrives as a list of words."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value
