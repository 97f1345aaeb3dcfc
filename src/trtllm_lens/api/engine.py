"""What `build` returns."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.model import PretrainedConfig
from trtllm_lens.builder.rank import write_config
from trtllm_lens.drawing import Graph
from trtllm_lens.files import StrPath, make_folder
from trtllm_lens.releases import release_of


class Recorded(dict[str, Any]):
    """A config as the user's TensorRT-LLM wrote it, whatever fields its release has. They read as attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The config has no field {name}.")
        return Recorded(self[name]) if isinstance(self[name], dict) else self[name]

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))

    def engine_settings(self, release: object = None) -> dict[str, Any]:
        return self.to_dict()


@dataclass(frozen=True)
class EngineConfig:
    """The model, the settings that its build really used, and the TensorRT-LLM release."""

    pretrained_config: PretrainedConfig | Recorded
    build_config: BuildConfig | Recorded
    version: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "pretrained_config": self.pretrained_config.to_dict(),
            "build_config": self.build_config.engine_settings(release_of(self.version)),
        }


@dataclass(frozen=True)
class Engine:
    """One rank's dry run. It has a config and a graph, and `engine`, the serialized plan, is None."""

    config: EngineConfig
    graph: Graph
    engine: None = None

    def save(self, engine_dir: StrPath) -> None:
        """Write the engine's `config.json`, for rank 0 alone. One that a dry run did not write is kept."""
        folder = make_folder(engine_dir)
        if self.graph.network.rank == 0:
            write_config(self.config.to_dict(), self.graph.network.source, folder)
