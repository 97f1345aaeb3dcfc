"""What both front ends of this back end do with an accepted request, besides building it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from trtllm_lens.backends.base import Built, Prepared
from trtllm_lens.backends.tensorrt.config.effects import idle_settings, with_reason
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.files import StrPath
from trtllm_lens.graph.network import Network
from trtllm_lens.releases import release_of
from trtllm_lens.results import ShardCheck
from trtllm_lens.spec.notes import Note


class PreparedBuild(Prepared):
    """`given` names the settings that the user chose. `model_config` is None where only TensorRT-LLM can read it."""

    given: Collection[str]
    model_config: PretrainedConfig | None
    checkpoint: StrPath | None

    @property
    def distinct_ranks(self) -> int:
        """A table that is split by rows gives each rank another offset, and so another network."""
        config = self.model_config
        by_rows = config and config.use_parallel_embedding and config.embedding_sharding_dim == 0
        return self.stages + (self.world_size // self.stages - 1 if by_rows else 0)

    def check_checkpoint(self) -> ShardCheck:
        if self.checkpoint is None:
            return ShardCheck()
        if self.model_config is None:
            return ShardCheck(not_checked=(f"The weights in {self.checkpoint}: only TensorRT-LLM reads its config.",))
        from trtllm_lens.backends.tensorrt.checkpoint.check import check_shards

        return check_shards(self.checkpoint, self.model_config)


def with_setting_notes(
    network: Network, of_line: Sequence[Note], found: Sequence[Note], given: Collection[str]
) -> Built:
    """The network with the line's notes and the front end's, once each, and one for each idle setting in `given`."""
    model, release = network.model_config or {}, release_of(network.release)
    # A default that the build adjusts is nothing that the user needs to be warned of.
    notes = [
        replace(note, kind="derived") if note.kind == "overridden" and note.setting not in given else note
        for note in found
    ]
    notes = [with_reason(note, model, release) for note in dict.fromkeys([*of_line, *notes])]
    unremarked = set(given) - {note.setting for note in notes}
    return Built(network, (*notes, *idle_settings(model, network.build_config or {}, unremarked)))
