"""Where a definition comes from: the last few of this process, the user's cache folder, or the one child."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import Any

from trtllm_lens import cache
from trtllm_lens.backends.pytorch.definition.fingerprint import fingerprint
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.versions import right_or_refused
from trtllm_lens.errors import InputError
from trtllm_lens.graph.file import decode, encode
from trtllm_lens.graph.network import Network
from trtllm_lens.headless.process import ChildProcess

CHILD = f"{__package__}.child.recording"

_MOST_KEPT = 4


class DefinitionLibrary:
    """Starting the child takes seconds, so it starts only for a new definition, and stays until the process ends."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._models: dict[str, DefinedModel] = {}
        self._fingerprint = ""
        self._new_lock()
        if hasattr(os, "register_at_fork"):  # The thread that holds the lock does not exist in a fork.
            os.register_at_fork(after_in_child=self._new_lock)

    def model(self, config: dict[str, Any], origin: str, verbose: bool) -> DefinedModel:
        key = json.dumps(config, sort_keys=True)
        with right_or_refused(config, origin), self._lock:
            model = self._models.pop(key, None) or DefinedModel(self._recording(key, config, origin, verbose))
            self._models[key] = model  # The last used goes last.
            for stale in list(self._models)[:-_MOST_KEPT]:
                del self._models[stale]
            return model

    def record(self, config: dict[str, Any], origin: str, verbose: bool = False, shortcut: bool = True) -> Network:
        self._child = self._child or ChildProcess(CHILD, [], "transformers", verbose)
        network = self._child.ask([config, origin, shortcut]).network
        assert network
        return network

    def _recording(self, question: str, config: dict[str, Any], origin: str, verbose: bool) -> Network:
        if cache.is_bypassed():
            return self.record(config, origin, verbose)
        # It is taken once, since the child keeps the code that it has loaded, whatever is installed later.
        self._fingerprint = self._fingerprint or fingerprint(CHILD)
        key = (self._fingerprint + question).encode()
        if kept := cache.recall(key):
            with contextlib.suppress(InputError):
                return decode(kept, "A cached definition")
        network = self.record(config, origin, verbose)
        cache.keep(key, encode(network))
        return network

    def _new_lock(self) -> None:
        self._lock = threading.Lock()


DEFINITIONS = DefinitionLibrary()
