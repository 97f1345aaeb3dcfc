"""A `trtllm-bench` line as the flags of `trtllm-serve` that start the same server."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from trtllm_lens.backends.pytorch.bench.dataset import CHARACTERS_A_TOKEN, read_dataset
from trtllm_lens.backends.pytorch.bench.flags import IDLE_FLAGS, IDLE_SWITCHES, SERVE_FLAG_OF
from trtllm_lens.backends.pytorch.options import lookup, with_options
from trtllm_lens.backends.pytorch.yaml_file import read_yaml
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.printable import both
from trtllm_lens.spec.deployment import Deployment
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import Count, convert

_MULTIMODAL_PROMPT = 4096
_TUNED = ("max_batch_size", "max_num_tokens")
_MOST_TUNED_BATCH, _MOST_TUNED_TOKENS = 4096, 32768


class BenchLine:
    """`mode` is throughput or latency, and `given` are the flags by name."""

    def __init__(self, mode: str, given: Mapping[str, Any]) -> None:
        self._is_latency, self._given = mode == "latency", given
        if "engine_dir" in given or given.get("backend") == "tensorrt":
            raise Unsupported(
                "trtllm-bench with a built engine has no dry run. Check the engine's trtllm-build line, with "
                "--input_len, --output_len and --concurrency."
            )
        if not ("model" in given or "model_path" in given):
            raise InputError("No model is given. Add --model NAME.")
        self._written = read_yaml(given["config"])[0] if "config" in given else {}
        prompt = (self._count("max_input_len") or _MULTIMODAL_PROMPT) if "modality" in given else 0
        most = self._count("num_requests") if given.get("num_requests") else None
        self.dataset = read_dataset(given["dataset"], most, prompt) if "dataset" in given else None
        self.input_len = self._count("target_input_len") or (self.dataset.input_len if self.dataset else 0)
        self.output_len = self._count("target_output_len") or (self.dataset.output_len if self.dataset else 0)

    @property
    def model(self) -> str:
        """The model's folder where this machine has it, or else its name."""
        path = self._given.get("model_path", "")
        return str(path if os.path.lexists(path) else self._given.get("model", path))

    @property
    def serve_flags(self) -> dict[str, Any]:
        """What is typed, and where neither that nor the YAML file speaks, the command's own defaults."""
        given = self._given
        typed = {flag: given[name] for name, (_, flag) in SERVE_FLAG_OF.items() if name in given}
        typed |= {name: given[name] for name in ("config", "custom_module_dirs") if name in given}
        defaults = {
            "enable_chunked_prefill": given.get("enable_chunked_context", not self._is_latency),
            "kv_cache_config.enable_block_reuse": False,
            "scheduler_config.capacity_scheduler_policy": given.get("scheduler_policy", "").upper() or None,
            "max_batch_size": 1 if self._is_latency else None,
            "max_seq_len": self.dataset.longest_sequence if self.dataset else None,
        }
        open_keys = (key for key, value in defaults.items() if value is not None and lookup(self._written, key) is None)
        return with_options({}, {key: defaults[key] for key in open_keys}) | typed

    @property
    def open_limits(self) -> list[str]:
        """Those that the command would choose from the workload and the GPU's memory."""
        return [name for name in _TUNED if name not in self.serve_flags and name not in self._written]

    def tuned_limits(self, deployment: Deployment, requests: float) -> dict[str, int]:
        """The open limits, where the cache holds so many mean `requests` (`finetune_setting` in build/tuning.py)."""
        held = min(requests, _MOST_TUNED_BATCH) / deployment.parallelism.pp_size
        tokens = min(held * (1 + self.input_len / self.output_len), _MOST_TUNED_TOKENS)
        batch = max(_rounded_up(held, 32 if held < 256 else 128 if held < 1024 else 256), 64)
        if deployment.model.recurrence:
            batch = max(int(held) // 2 * 2, 2)
        tokens = max(_rounded_up(tokens, 256 if tokens < 4096 else 512 if tokens < 8192 else 1024), 2048)
        if not self._written.get("enable_chunked_prefill"):
            tokens = max(tokens, self.longest_prompt + batch)
        return {name: size for name, size in zip(_TUNED, (batch, tokens), strict=True) if name in self.open_limits}

    def graph_keywords(self, max_batch_size: int) -> dict[str, Any]:
        """Unless the YAML file gives their sizes or turns them off, CUDA graphs are made for every batch."""
        graphs = self._written.get("cuda_graph_config", {"enable_padding": True})
        if not isinstance(graphs, dict) or graphs.get("batch_sizes") or graphs.get("max_batch_size"):
            return {}
        return {"cuda_graph_config": graphs | {"max_batch_size": max_batch_size}}

    @property
    def longest_prompt(self) -> int:
        return self.dataset.longest_prompt if self.dataset else self.input_len

    def concurrency(self, deployment: Deployment) -> int:
        """With no limit, all requests are sent at once, and the server runs as many as its batches take."""
        batches = deployment.limits.max_batch_size * deployment.parallelism.batches * deployment.parallelism.pp_size
        asked = self._given.get("concurrency", 1 if self._is_latency else 0)
        users = asked if asked > 0 else batches
        return int(min(users, self.dataset.requests) if self.dataset else users)

    def notes(self, deployment: Deployment) -> Iterator[Note]:
        if idle := [f"--{name}" for name in (*IDLE_FLAGS, *IDLE_SWITCHES) if name in self._given]:
            yield Note(idle[0][2:], "harmless", f"A dry run sends no request, so it has no use for {both(idle)}.")
        spellings = "--tp, --pp and --ep, which a fix calls --tp_size, --pp_size and --ep_size"
        yield Note("tp", "derived", f"This is the server that trtllm-bench starts. Its ranks are set by {spellings}.")
        if self.dataset is None:
            return
        if self.dataset.has_text:
            message = f"The dataset's prompts are text, and are counted as a token for {CHARACTERS_A_TOKEN} characters."
            yield Note("dataset", "derived", message)
        if (longest := self.dataset.longest_sequence) > (most := deployment.limits.max_seq_len):
            message = f"The dataset's longest request has {longest} tokens, and max_seq_len is {most}."
            yield Note("dataset", "caution", f"{message} Raise that, or make a shorter dataset.")

    @property
    def not_checked(self) -> Iterator[str]:
        given = self._given
        if "model_path" in given and self.model != given["model_path"]:
            yield f"The checkpoint: {given['model_path']} is not on this machine, so {self.model} stands for it."
        if self.dataset is None:
            cause = f"{given['dataset']} is not on this machine" if "dataset" in given else "no --dataset is given"
            yield f"The dataset, and the limits that follow from it: {cause}. trtllm-serve's defaults stand for those."

    def _count(self, name: str) -> int:
        return int(convert(self._given[name], Count, name=f"--{name}")) if name in self._given else 0


def _rounded_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step
