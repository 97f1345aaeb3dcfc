"""Which deployment to choose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from trtllm_lens.analysis.timing.calibration import caveat
from trtllm_lens.analysis.timing.pairs import PAIR_CAVEAT
from trtllm_lens.analysis.timing.usage import require_speed
from trtllm_lens.api.opening import is_saved
from trtllm_lens.api.options import read_policy
from trtllm_lens.api.planning.deploying import Deployer
from trtllm_lens.api.planning.question import read_question
from trtllm_lens.api.planning.results import PlanResult
from trtllm_lens.api.planning.search import PlanSearch, ranked
from trtllm_lens.api.run import Progress
from trtllm_lens.backends.lines import MODEL_NAMES, name_model
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath

_Sizes = int | str | Iterable[int] | None
_Names = str | Iterable[str] | None


def plan(
    source: Any = None,
    *,
    input_len: int | None = None,
    output_len: int | None = None,
    concurrency: _Sizes = None,
    gpu: _Names = None,
    tp_size: _Sizes = None,
    pp_size: _Sizes = None,
    ep_size: _Sizes = None,
    quant_algo: _Names = None,
    ttft_ms: float | None = None,
    tpot_ms: float | None = None,
    price: Mapping[str, float] | _Names = None,
    acceptance_length: float | None = None,
    disaggregated: bool = False,
    options_dir: StrPath | None = None,
    strict: bool = False,
    ignore: _Names = None,
    progress: Progress | None = None,
    **flags: Any,
) -> PlanResult:
    """What `trtllm-lens plan` says: the deployments of a model that serve a workload, ranked, with estimated times.

    Parallelism that is left open is searched. `price` is in dollars an hour for one GPU. `flags` are those of `check`.
    Nothing is written: the result's `save_options` puts the YAML files that its lines name into `options_dir`.
    """
    tp_size = _under_any_name("tp_size", tp_size, flags, "tensor_parallel_size")
    pp_size = _under_any_name("pp_size", pp_size, flags, "pipeline_parallel_size")
    ep_size = _under_any_name("ep_size", ep_size, flags, "moe_ep_size", "moe_expert_parallel_size")
    lists = {"gpu": gpu, "tp_size": tp_size, "pp_size": pp_size, "ep_size": ep_size, "quant_algo": quant_algo}
    workload = {"input_len": input_len, "output_len": output_len, "concurrency": concurrency}
    wishes = {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "price": price, "acceptance_length": acceptance_length}
    question = read_question(lists | workload | wishes | {"disaggregated": disaggregated, "options_dir": options_dir})
    for named in question.gpus:
        require_speed(named)
    source = flags.pop("model", None) if source is None else source
    if is_saved(source):
        raise InputError(f"{source} holds saved networks, and a plan builds its own. Name the model.")
    source = name_model(source, flags).source
    given = {name: value for name, value in flags.items() if name not in MODEL_NAMES}
    deployer = Deployer(question, source, given, read_policy(None, strict, ignore))
    search = PlanSearch(deployer)
    search.run(progress)
    plans = ranked(search.plans, question)
    notes = [*deployer.notes, *search.notes]
    if plans:
        gpus = [named for named in question.gpus if any(entry.gpu == named.name for entry in plans)]
        untimed = tuple(dict.fromkeys(name for entry in plans for name in entry.untimed))
        notes.append(caveat(gpus, untimed, tuple(search.unmeasured)))
    if any(entry.pair for entry in plans):
        notes.append(PAIR_CAVEAT)
    found = plans, tuple(search.dropped), tuple(notes), search.option_files
    return PlanResult(question, deployer.title, deployer.frontend, *found)


def _under_any_name(name: str, value: _Sizes, flags: dict[str, Any], *aliases: str) -> _Sizes:
    """It takes the aliases out of `flags`."""
    given = [sizes for sizes in (value, *(flags.pop(alias, None) for alias in aliases)) if sizes is not None]
    if len(given) > 1:
        raise InputError(f"--{name} is given twice, under two of its names. Remove one.")
    return given[0] if given else None
