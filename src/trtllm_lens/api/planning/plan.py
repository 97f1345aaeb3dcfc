"""Which deployment to choose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from trtllm_lens.analysis.timing.calibration import caveat
from trtllm_lens.analysis.timing.usage import require_speed
from trtllm_lens.api.opening import is_saved
from trtllm_lens.api.options import read_policy
from trtllm_lens.api.planning.question import read_question
from trtllm_lens.api.planning.results import PlanResult
from trtllm_lens.api.planning.search import PlanSearch, ranked
from trtllm_lens.api.run import Progress
from trtllm_lens.backends.lines import MODEL_NAMES, name_model
from trtllm_lens.errors import InputError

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
    strict: bool = False,
    ignore: _Names = None,
    progress: Progress | None = None,
    **flags: Any,
) -> PlanResult:
    """What `trtllm-lens plan` says: the deployments of a model that serve a workload, ranked, with estimated times.

    Parallelism that is left open is searched. `price` is in dollars an hour for one GPU. `flags` are those of `check`.
    """
    ep_size = flags.pop("moe_ep_size", None) if ep_size is None else ep_size
    lists = {"gpu": gpu, "tp_size": tp_size, "pp_size": pp_size, "ep_size": ep_size, "quant_algo": quant_algo}
    workload = {"input_len": input_len, "output_len": output_len, "concurrency": concurrency}
    question = read_question(lists | workload | {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "price": price})
    for named in question.gpus:
        require_speed(named)
    if is_saved(source):
        raise InputError(f"{source} holds saved networks, and a plan builds its own. Name the model.")
    source = name_model(source, flags).source
    given = {name: value for name, value in flags.items() if value is not None and name not in MODEL_NAMES}
    search = PlanSearch(question, source, given, read_policy(None, strict, ignore))
    search.run(progress)
    plans = ranked(search.plans, question)
    notes = list(search.notes)
    if plans:
        untimed = tuple(dict.fromkeys(name for entry in plans for name in entry.untimed))
        notes.append(caveat([named for named in question.gpus if any(x.gpu == named.name for x in plans)], untimed))
    return PlanResult(question, search.title, search.frontend, plans, tuple(search.dropped), tuple(notes))
