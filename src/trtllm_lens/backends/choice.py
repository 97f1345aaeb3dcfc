"""Which back end a request, a deployment or a network is for. What is installed never changes that."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.base import Backend, Request
from trtllm_lens.backends.lines import FRONTEND_FLAGS, MODEL_NAMES, name_model, read_kv_fraction
from trtllm_lens.errors import InputError, Unsupported
from trtllm_lens.graph.network import DEFINITION, Network
from trtllm_lens.spec.deployment import KV_FRACTION, Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.hub import is_hugging_face, read_model_files
from trtllm_lens.spec.plain import is_upstream_object

TENSORRT, PYTORCH = "tensorrt", "pytorch"
# These mean the same to both back ends, and so choose neither.
_SHARED_FLAGS = frozenset(
    (
        *("tp_size", "pp_size", "cp_size", "ep_size", "moe_ep_size", "moe_tp_size", "gpus_per_node"),
        *("max_batch_size", "max_num_tokens", "max_seq_len", "max_beam_width", KV_FRACTION),
        *(
            "quant_algo",
            "kv_cache_quant_algo",
            "kv_cache_dtype",
            "group_size",
            "backend",
            *MODEL_NAMES,
            *FRONTEND_FLAGS,
        ),
    )
)
_BACKEND_OF_FRONTEND = {"embedded": TENSORRT, DEFINITION: PYTORCH}


def backend_named(name: str) -> Backend[Any, Any]:
    """Each is imported only when it is needed."""
    backend: Backend[Any, Any] = importlib.import_module(f"{__package__}.{name}.backend").BACKEND
    return backend


def backend_of(subject: Network | Deployment | Request) -> Backend[Any, Any]:
    if isinstance(subject, Network):
        return backend_named(PYTORCH if subject.step else TENSORRT)
    return backend_named(subject.backend)


def read_request(source: Any, flags: Mapping[str, Any], gpu: Gpu | None = None, verbose: bool = False) -> Request:
    """The request of a command that serves both back ends. Flags that only `trtllm-serve` has make it that line."""
    if source is not None and flags.get("checkpoint_dir") is not None:
        raise InputError("A model is named, and --checkpoint_dir names another. Give one of them.")
    backend = choose_backend(source, flags)
    if _serve_flags(flags):
        return read_serve_request(source, flags, gpu, verbose)
    return backend.read_request(source, flags, gpu, verbose)


def read_serve_request(source: Any, flags: Mapping[str, Any], gpu: Gpu | None, verbose: bool = False) -> Request:
    """The line of `trtllm-serve` is the PyTorch back end's to read, even where it names the other."""
    return backend_named(PYTORCH).read_request(source, flags, gpu, verbose)


def choose_backend(source: Any, flags: Mapping[str, Any]) -> Backend[Any, Any]:
    """That of `--backend`, or of the settings that only one of them has, or else of the model's format."""
    if (named := flags.get("backend")) is not None:
        return backend_named(backend_name(named))
    of_serve = _serve_flags(flags)
    reasons = {
        PYTORCH: [f"--{name}" for name in of_serve],
        TENSORRT: [
            f"--{name}" for name in flags if flags[name] is not None and name not in (*_SHARED_FLAGS, *of_serve)
        ],
    }
    if (frontend := flags.get("frontend")) in _BACKEND_OF_FRONTEND:
        reasons[_BACKEND_OF_FRONTEND[frontend]].append(f"--frontend {frontend}")
    if not reasons[TENSORRT] and not _is_hugging_face(name_model(source, flags).source):
        reasons[TENSORRT].append("a converted checkpoint")
    if reasons[PYTORCH] and reasons[TENSORRT]:
        raise InputError(
            f"{reasons[PYTORCH][0]} is for the PyTorch back end, and {reasons[TENSORRT][0]} for the TensorRT one. "
            "Remove one of them, or choose with --backend."
        )
    return backend_named(TENSORRT if reasons[TENSORRT] else PYTORCH)


def shared_backend(source: Any, flags: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, str]:
    """The `--backend` that keeps a model on one back end before and after a change, if only the change chooses it."""
    if changed.keys() & {"backend", *MODEL_NAMES}:
        return {}
    after = choose_backend(source, {**flags, **changed})
    if after is choose_backend(source, flags):
        return {}
    return {"backend": TENSORRT if after is backend_named(TENSORRT) else PYTORCH}


def backend_name(given: Any) -> str:
    """The back end that `--backend`, or the YAML file's `backend`, names."""
    if given == "_autodeploy":
        raise Unsupported("The AutoDeploy back end cannot be drawn: it exports the model on a GPU. Use pytorch.")
    if given not in (PYTORCH, TENSORRT, "trt"):
        raise InputError(f"backend is {str(given)[:60]!r}. Use pytorch or tensorrt.")
    return PYTORCH if given == PYTORCH else TENSORRT


def request_behind(network: Network, flags: Mapping[str, Any]) -> Request:
    """The request for saved networks. `--backend` may stand beside them, if it is theirs."""
    backend = backend_of(network)
    if "backend" in flags and backend_named(backend_name(flags["backend"])) is not backend:
        raise InputError(f"--backend {flags['backend']} is not the back end of the saved networks. Remove the flag.")
    request: Request = backend.request_behind(network, {name: flags[name] for name in flags if name != "backend"})
    return dataclasses.replace(request, kv_fraction=read_kv_fraction(flags) or network.kv_fraction)


def _serve_flags(flags: Mapping[str, Any]) -> list[str]:
    """The given flags that only `trtllm-serve` has, and the keywords of `LLM(...)`."""
    given = [name for name, value in flags.items() if value is not None and name not in _SHARED_FLAGS]
    if not given:
        return []
    from trtllm_lens.backends.pytorch.keywords import serve_names

    return serve_names(given)


def _is_hugging_face(source: Any) -> bool:
    config = getattr(source, "config", source)
    return not is_upstream_object(config) and is_hugging_face(read_model_files(config)[0])
