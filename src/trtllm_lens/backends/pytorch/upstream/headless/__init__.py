"""Import TensorRT-LLM's PyTorch back end on a machine with no GPU and none of its compiled parts."""

from __future__ import annotations

import ctypes
import enum
import importlib.util
import os
import sys
from pathlib import Path

import torch

from trtllm_lens.backends.pytorch.upstream.headless.bindings import binding_names
from trtllm_lens.backends.pytorch.upstream.headless.compiled_ops import define_operators
from trtllm_lens.backends.pytorch.upstream.headless.library_kernels import kernel_names
from trtllm_lens.backends.pytorch.upstream.headless.machine import Inert, LoneCommunicator, pretend_gpu
from trtllm_lens.backends.pytorch.upstream.headless.output_rules import output_rules
from trtllm_lens.backends.pytorch.upstream.headless.replacements import replace_functions
from trtllm_lens.backends.pytorch.upstream.headless.seams import Seams
from trtllm_lens.backends.pytorch.upstream.headless.transformers_bridge import allow_known_model_types, moved_names
from trtllm_lens.backends.pytorch.upstream.headless.triton_experts import expert_library_names
from trtllm_lens.backends.pytorch.upstream.headless.triton_launches import triton_names
from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.imports import ImportPlan, importing, stand_in, uncompiled
from trtllm_lens.headless.patches import Patches
from trtllm_lens.headless.recording.gpu_calls import GpuCalls
from trtllm_lens.headless.recording.meta_device import MetaDevice
from trtllm_lens.spec.gpus import Gpu

# The packages that defining a model really needs. Any other is replaced, whether it is installed or not.
_REAL = (
    *("einops", "filelock", "huggingface_hub", "numpy", "packaging", "pydantic", "safetensors", "torch", "tqdm"),
    *("transformers", "typing_extensions", "yaml"),
)
# Those that a standard installation lacks, and whose absence the code allows for.
_ABSENT = frozenset({"fast_hadamard_transform", "flash_attn", "ray", "opentelemetry", "cuda.tile"})
# Its own modules that are compiled, or that only serve its other back end.
_REPLACED = ("bindings", "deep_ep", "deep_gemm", "flash_mla", "runtime", "serve", "tools")
_REPLACED_AT_ANY_DEPTH = frozenset({"cute_dsl_kernels", "auto_deploy"})


class Headless:
    """It changes the interpreter for good, so a process has one, and only a child process has any.

    `failure` is what kept the back end from loading, if anything did. Its options may load all the same.
    """

    def __init__(self, root: Path, gpu: Gpu) -> None:
        self.gpu = gpu
        self.device = MetaDevice(output_rules())
        self.calls = GpuCalls(self.device)
        self.world = LoneCommunicator()
        os.environ.pop("TLLM_DISABLE_MPI", None)
        pretend_gpu(gpu)
        torch.compile = uncompiled  # type: ignore[assignment]
        self.seams = Seams(root, _is_replaced)
        self.failure: Exception | None = None
        working = {
            "mpi4py.MPI.COMM_WORLD": self.world,
            "mpi4py.util.pkl5.Intracomm": lambda communicator: communicator,
            "nvtx.annotate": Inert,
            "nvtx.mark": Inert,
            "cuda.bindings.runtime.cudaError_t": enum.IntEnum("cudaError_t", {"cudaSuccess": 0}),
            "cuda.bindings.runtime.cudaDeviceCanAccessPeer": lambda *devices: (0, 1),
            **binding_names(self.device),
            **kernel_names(self.device),
            **moved_names(),
            **triton_names(self.device),
            **expert_library_names(self.device),
        }
        allow_known_model_types()
        plan = ImportPlan(
            root=root,
            replaces_module=_is_replaced,
            replaces_package=lambda name: name not in _REAL,
            working=working,
            unavailable=lambda name: Unsupported(f"This deployment calls {name}, which a dry run has no stand-in for."),
            absent=_ABSENT,
            lenient=("transformers",),
        )
        with importing(plan), Patches() as patches:
            torch.classes.trtllm = stand_in("torch.classes.trtllm")  # type: ignore[attr-defined]
            patches.replace(ctypes.LibraryLoader, "LoadLibrary", lambda *_: None)  # It preloads libpython.
            try:
                self._load_back_end(root)
            except Exception as error:
                self.failure = error
                self._load_options()

    def _load_back_end(self, root: Path) -> None:
        self._libraries = define_operators(root)
        self.seams["_register_fake"]()
        self.seams.place("create_py_executor")  # It imports all that a start-up needs, and so all that is replaced.
        replace_functions(self.seams, self.device, self.calls)

    def _load_options(self) -> None:
        """The packages above the options and above the back end import everything else, so neither is run."""
        for seam in filter(self.seams.has, ("TorchLlmArgs", "create_py_executor")):
            _skip_packages_above(self.seams.module(seam))
        self.seams.place("TorchLlmArgs")


def _is_replaced(module: str) -> bool:
    parts = module.split(".")
    return parts[0] in _REPLACED or not _REPLACED_AT_ANY_DEPTH.isdisjoint(parts)


def _skip_packages_above(module: str) -> None:
    """Each that has not loaded becomes an empty one, whose modules can still be imported."""
    parts = module.split(".")
    for package in (".".join(parts[:depth]) for depth in range(1, len(parts))):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)
