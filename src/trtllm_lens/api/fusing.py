"""What is fused, what is not, and why."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trtllm_lens.analysis.fusions.report import Trial, as_data, table_lines
from trtllm_lens.analysis.fusions.survey import Fusion, Survey, survey
from trtllm_lens.analysis.trials import try_fusion
from trtllm_lens.analysis.verdict import Policy
from trtllm_lens.api.opening import engine_report, is_saved, read_any
from trtllm_lens.api.options import flags_for_saved, kernel_target, read_workers, take_workload
from trtllm_lens.api.run import Job, keep_network, run
from trtllm_lens.backends.base import Built, Request
from trtllm_lens.backends.choice import backend_of, read_request
from trtllm_lens.builder.results import document
from trtllm_lens.builder.workers import run_ranks
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath
from trtllm_lens.graph.folder import read_networks
from trtllm_lens.graph.network import Network
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.render.notebook import notebook_html
from trtllm_lens.render.picture import draw
from trtllm_lens.render.sections import Line, Section
from trtllm_lens.rtx_compile.target import Target
from trtllm_lens.spec.gpus import find_gpu
from trtllm_lens.spec.notes import Note
from trtllm_lens.terminal import number_ranges

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage
    from trtllm_lens.engine_layers.review import EngineReview
    from trtllm_lens.rtx_compile.found import Kernels

_READ_BY_FIELD = (OpKind.ATTENTION, OpKind.ALL_REDUCE)


@dataclass(frozen=True)
class RankFusions:
    """Ranks with the same fusions and kernels. `network` is the first one's."""

    network: Network
    fusions: Survey
    kernels: Kernels | None
    ranks: list[int]


@dataclass(frozen=True)
class FusionsResult:
    """`trials` says, by the fusion's name, what came of building with its flags. `notes` are about the settings."""

    networks: tuple[RankFusions, ...]
    trials: Mapping[str, Trial] = field(default_factory=dict)
    engine: EngineReview | None = None
    notes: tuple[Note, ...] = ()
    backend: str = ""
    release: str = ""

    def to_dict(self) -> dict[str, Any]:
        networks = [self._data(group) for group in self.networks]
        return document("fusions", {"networks": networks} | ({"engine": self.engine.data} if self.engine else {}))

    def _repr_html_(self) -> str:
        sections = [
            Section(
                f"Rank {number_ranges(group.ranks)}",
                lines=[*map(Line, table_lines(group.fusions, self.trials))],
                is_listing=True,
            )
            for group in self.networks
        ]
        first = self.networks[0].network
        return notebook_html(f"The fusions of {first.name}", sections, draw(first).svg)

    def __repr__(self) -> str:
        return f"<FusionsResult of {self.networks[0].network.name}>"

    def _data(self, group: RankFusions) -> dict[str, Any]:
        network = group.network
        data = {"name": network.name, "source": network.source, "ranks": group.ranks, "world_size": network.world_size}
        data["fusions"] = as_data(group.fusions, self.trials)
        if group.kernels:
            from trtllm_lens.rtx_compile import report

            data["kernels"] = report.as_data(network, group.kernels)
        return data


def fusions(
    source: Any = None,
    *,
    rank: int | None = None,
    no_verify: bool = False,
    workers: int | None = 1,
    kernels: bool = False,
    kernels_sm: int | None = None,
    kernels_timeout: float | None = None,
    gpu: str | None = None,
    engine_layers: StrPath | None = None,
    profile: StrPath | None = None,
    **flags: Any,
) -> FusionsResult:
    """What `trtllm-lens fusions` says. `source` is a model, saved networks or an ONNX file, as for `check`.

    With `input_len`, `output_len` and `concurrency` among the flags, each verified trial has its `gain`.
    """
    source = flags.pop("model", None) if source is None else source
    usage = take_workload(flags, gpu)
    if usage and no_verify:
        raise InputError("A gain is estimated by building with the flags. Remove --no_verify, or the workload.")
    target, count = kernel_target(kernels, kernels_sm, kernels_timeout, gpu), read_workers(workers)
    has_engine = engine_layers is not None or profile is not None
    options: dict[str, Any] = {"policy": Policy(builds_trials=False), "visit": keep_network, "raises": True}
    if is_saved(source):
        given = flags_for_saved(flags, (), source)
        if no_verify and (idle := [name for name in given if name != "backend"]):
            raise InputError(
                f"With saved networks, --{idle[0]} serves only to verify flags. Remove it, or --no_verify."
            )
        job = Job.on_saved(_saved(source, rank), given, **options)
    elif source is not None or any(value is not None for value in flags.values()):
        request = read_request(source, flags, None if gpu is None else find_gpu(str(gpu)))
        job = Job(request, workers=count, rank=rank, by_stage=True, **options)  # A stage's ranks hold the same layers.
    elif has_engine and not target and rank is None:
        return FusionsResult((), engine=engine_report(None, engine_layers, profile))
    else:
        raise InputError("No network is given. Name a dry run's folder, or add --checkpoint_dir or --model_config.")
    if gpu is not None and not (kernels or usage or (backend_of(job.request).follows_gpu and not job.at_hand)):
        raise InputError("--gpu applies to --kernels and to a workload. Add one, or use `trtllm-lens check --gpu`.")
    result = run(lambda: job)
    groups = _grouped((report.visited for report in result.ranks), target)
    if has_engine and len(groups) > 1:
        raise InputError("An engine's files describe one rank, and these ranks differ. Add --rank N.")
    engine = engine_report(groups[0].network, engine_layers, profile)
    # A flag is the whole build's, so each is tried once.
    wanted = {
        fusion.name: (group.network, fusion) for group in groups[::-1] for fusion in group.fusions if fusion.change
    }
    trials = [Trial("unverified", "--no_verify is given.")] * len(wanted)
    if not no_verify:
        # Each worker would have to start a front end of its own, so they share the trials only when told to.
        work = functools.partial(_try_each, job.request, [*wanted.values()], usage)
        outcomes = sorted(run_ranks(work, range(len(wanted)), count or 1), key=lambda outcome: outcome.rank)
        trials = [outcome.unwrapped() for outcome in outcomes]
    by_name = dict(zip(wanted, trials, strict=True))
    return FusionsResult(tuple(groups), by_name, engine, result.ranks[0].notes, result.backend, result.release)


def _try_each(
    request: Request, wanted: Sequence[tuple[Network, Fusion]], usage: Usage | None, indices: Sequence[int]
) -> Iterator[Trial]:
    return (try_fusion(request, *wanted[index], usage) for index in indices)


def _saved(path: StrPath, rank: int | None) -> Iterator[Built]:
    ranks = []
    for network in read_networks(path) if os.path.isdir(path) else [read_any(path)]:
        ranks.append(network.rank)
        if any(x.plugin and not x.plugin.fields and operator_of(x).kind in _READ_BY_FIELD for x in network.layers):
            problem = f"{path} does not hold its plugins' fields, which say what is fused."
            raise InputError(f"{problem} Name a rank{{N}}.json from --dry-run --visualize-network.")
        if rank in (None, network.rank):
            yield Built(network)
    if rank is not None and rank not in ranks:
        raise InputError(f"--rank {rank} is not in {path}. It holds rank {number_ranges(ranks)}.")


def _grouped(networks: Iterable[Network], target: Target | None) -> list[RankFusions]:
    groups: list[RankFusions] = []
    for network in networks:
        found, kernels = survey(network), None
        if target and network.conventions.is_eager:
            raise InputError("--kernels compiles TensorRT's layers, and the PyTorch back end has none. Remove it.")
        if target:
            from trtllm_lens.rtx_compile.found import find_kernels

            kernels = find_kernels(network, target)
        if same := next((group for group in groups if (group.fusions, group.kernels) == (found, kernels)), None):
            same.ranks.append(network.rank)
        else:
            groups.append(RankFusions(network, found, kernels, [network.rank]))
    return groups
