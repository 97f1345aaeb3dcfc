"""The one child that records definitions for this process, and the last few that it gave."""

from __future__ import annotations

import json
import threading
from typing import Any

from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.graph.network import Network
from trtllm_lens.headless.process import ChildProcess

_MOST_KEPT = 4


class DefinitionLibrary:
    """Starting the child takes seconds, so it stays until the process ends."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._models: dict[str, DefinedModel] = {}
        self._lock = threading.Lock()

    def model(self, config: dict[str, Any], origin: str, verbose: bool) -> DefinedModel:
        key = json.dumps(config, sort_keys=True)
        with self._lock:
            if key not in self._models:
                self._models[key] = DefinedModel(self.record(config, origin, verbose))
            self._models[key] = self._models.pop(key)  # The last used goes last.
            for stale in list(self._models)[:-_MOST_KEPT]:
                del self._models[stale]
            return self._models[key]

    def record(self, config: dict[str, Any], origin: str, verbose: bool = False, shortcut: bool = True) -> Network:
        self._child = self._child or ChildProcess(f"{__package__}.child.recording", [], "transformers", verbose)
        network = self._child.ask([config, origin, shortcut]).network
        assert network
        return network


DEFINITIONS = DefinitionLibrary()
