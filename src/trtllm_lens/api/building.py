"""`build` and `parallel_build`, as TensorRT-LLM's users know them."""

from __future__ import annotations

import functools
import logging
import os
from pathlib import Path
from typing import Any, overload

from msgspec.structs import replace

from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.engine import Engine, EngineConfig, Recorded
from trtllm_lens.api.options import read_policy, read_workers, take_workload
from trtllm_lens.api.run import Job, keep_network, run
from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.embedded.frontend import EmbeddedBuild
from trtllm_lens.backends.tensorrt.frontends import build_request, installation_for
from trtllm_lens.backends.tensorrt.request import BuildRequest
from trtllm_lens.backends.tensorrt.upstream.live import build_engines, build_live
from trtllm_lens.builder.rank import Pictures
from trtllm_lens.builder.results import CheckResult
from trtllm_lens.builder.world import current_world
from trtllm_lens.drawing import Graph
from trtllm_lens.errors import BuildError, InputError
from trtllm_lens.files import StrPath
from trtllm_lens.graph.network import Network
from trtllm_lens.headless.installation import installed, why_no_engine
from trtllm_lens.printable import printable
from trtllm_lens.results import Verdict
from trtllm_lens.spec.notes import LOG_LEVELS
from trtllm_lens.spec.plain import is_upstream_object

_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "note": logging.INFO}


def build(model: Any, build_config: BuildConfig, **kwargs: Any) -> Engine:
    """Build the network of the rank that the model's config names. `kwargs` are those of `parallel_build`.

    `model` is a model, its config, or the path of one. With `visualize_network`, the rank's files are written to
    the folder that it names, or to the current one. The model and the `BuildConfig` may be TensorRT-LLM's own: then,
    without `dry_run`, the engine is really built, and TensorRT-LLM's own `Engine` is returned.
    """
    usage = take_workload(kwargs, kwargs.get("gpu"))
    policy = read_policy(kwargs.pop("gpu", None), kwargs.pop("strict", False), kwargs.pop("ignore", None), usage)
    request = _request(model, build_config, kwargs)
    job = Job(request, policy, pictures=_pictures(request, Path()), visit=keep_network, raises=True)
    networks: list[Network] = []

    def draw(job: Job) -> None:
        result = run(lambda: job)
        _log_findings(result.verdict, "info")
        networks.append(result.ranks[0].visited)

    installation = installation_for(request)
    if installation and is_upstream_object(model) and hasattr(model, "named_parameters"):
        live = build_live(installation, request, build_config, lambda x: draw(replace(job, at_hand=[x])))
        return live or _engine(networks[0])
    prepared = request.prepare()
    if not request.setting("dry_run"):
        raise _no_engine("Pass a model of TensorRT-LLM's own, or use parallel_build")
    rank = getattr(getattr(getattr(model, "config", model), "mapping", None), "rank", 0)
    if rank >= prepared.world_size:
        raise InputError(f"The model's rank is {rank}, and the build has {prepared.world_size}. Use set_rank.")
    draw(replace(job, rank=rank))
    if isinstance(prepared, EmbeddedBuild):
        config = EngineConfig(prepared.model_config, prepared.build_config, networks[0].release or "")
        return Engine(config, Graph(networks[0]))
    return _engine(networks[0])


def _engine(network: Network) -> Engine:
    configs = Recorded(network.model_config or {}), Recorded(network.build_config or {})
    return Engine(EngineConfig(*configs, network.release or ""), Graph(network))


def _request(source: Any, build_config: Any, flags: dict[str, Any], model_cls: type | None = None) -> BuildRequest:
    if build_config is None or isinstance(build_config, str | os.PathLike):
        raise InputError(f"build_config is a {type(build_config).__name__}. Pass a BuildConfig.")
    return build_request(source, {**flags, "build_config": build_config}, model_cls)


def _from_source(
    source: Any,
    build_config: BuildConfig,
    output_dir: StrPath,
    workers: int = 1,
    log_level: str = "info",
    model_cls: type | None = None,
    **kwargs: Any,
) -> CheckResult | None:
    """Build every rank into `output_dir`, in `workers` processes or shared among those of an MPI launcher.

    `source` is a checkpoint folder, a config file, a config or a model. `(model_config, ckpt_dir, build_config,
    output_dir, ...)`, the form of later TensorRT-LLM releases, works too. `kwargs` override the configurations, and
    `gpu`, `strict`, `ignore`, `frontend` and `trtllm_source` among them do what the flags do. Without `dry_run`, the
    installed TensorRT-LLM builds the engines, after the pictures are drawn. With neither there is no result.
    """
    ckpt_dir = kwargs.pop("ckpt_dir", None)
    judging = {name: kwargs.pop(name, None) for name in ("gpu", "strict", "ignore")}
    judging["usage"] = take_workload(kwargs, judging["gpu"])
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)

    def read() -> tuple[BuildRequest, Policy]:
        if log_level not in LOG_LEVELS:
            raise InputError(f"log_level is {log_level!r}. Use one of: {', '.join(LOG_LEVELS)}.")
        policy = read_policy(**judging)
        checkpoint = ckpt_dir or (source if is_folder else None)
        request = _request(source, build_config, {**kwargs, "checkpoint_dir": checkpoint}, model_cls)
        request.prepare()
        installation = installation_for(request)
        if not request.setting("dry_run") and (installation is None or installation.headless):
            raise _no_engine(
                "Leave the choice of front end and release open, and pass none of trtllm_lens's own models"
            )
        return request, policy

    world = current_world()
    (request, policy), result = world.together(read), None
    pictures = _pictures(request, Path(output_dir))
    job = Job(request, policy, read_workers(workers), output_dir=Path(output_dir), pictures=pictures, raises=True)
    is_dry = request.setting("dry_run")
    if is_dry or job.pictures or any(judging.values()):
        result = run(lambda: job, world=world)
        if world.is_first:
            _log_findings(result.verdict, log_level)
        if is_dry or job.policy.strict:
            _raise_errors(result.verdict)
    if not is_dry:
        build_engines(request, build_config, os.fspath(output_dir), workers, log_level, model_cls, **kwargs)
    return result


def _from_checkpoint(
    model_config: Any, ckpt_dir: StrPath | None = None, *args: Any, **kwargs: Any
) -> CheckResult | None:
    return _from_source(ckpt_dir if model_config is None else model_config, *args, **kwargs, ckpt_dir=ckpt_dir)


@overload
def parallel_build(
    source: Any,
    build_config: BuildConfig,
    output_dir: StrPath,
    workers: int = 1,
    log_level: str = "info",
    model_cls: type | None = None,
    **kwargs: Any,
) -> CheckResult | None: ...


@overload
def parallel_build(
    model_config: Any,
    ckpt_dir: StrPath | None,
    build_config: BuildConfig,
    output_dir: StrPath,
    workers: int = 1,
    log_level: str = "info",
    model_cls: type | None = None,
    **kwargs: Any,
) -> CheckResult | None: ...


@functools.wraps(_from_source, assigned=("__doc__",))
def parallel_build(*args: Any, **kwargs: Any) -> CheckResult | None:
    second_is_folder = len(args) > 1 and not hasattr(args[1], "plugin_config")
    later_form = second_is_folder or "ckpt_dir" in kwargs or "model_config" in kwargs
    return (_from_checkpoint if later_form else _from_source)(*args, **kwargs)


def _no_engine(how: str) -> InputError:
    if (found := installed()) and found.has_build_command:
        return InputError(f"No engine can be built this way. {how}, or set dry_run=True to build only the network.")
    return InputError(f"{why_no_engine()} Set dry_run=True to build only the network, or install tensorrt_llm 1.2.")


def _pictures(request: BuildRequest, default: Path) -> Pictures | None:
    wanted = request.setting("visualize_network")
    return Pictures(default if wanted is True else Path(wanted)) if wanted else None


def _log_findings(verdict: Verdict, log_level: str) -> None:
    for finding in verdict.shown_at(log_level):
        # Python hides INFO by default, and no setting may go unheeded in silence.
        level = max(_LEVELS[finding.severity], logging.WARNING if finding.code.startswith("flag-") else 0)
        logging.getLogger("trtllm_lens").log(level, "%s", printable(f"{finding.message} {finding.fix}".rstrip()))


def _raise_errors(verdict: Verdict) -> None:
    """The exception bears the first error's code and module, and the words of all."""
    if errors := verdict.errors:
        *others, last = errors
        problem = "".join(f"{error.message} {error.fix}\n" for error in others) + last.message
        raise BuildError(problem, last.fix, errors[0].code, errors[0].module)
