"""What `plan` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trtllm_lens.api.planning.question import Question
from trtllm_lens.builder.results import document
from trtllm_lens.errors import InputError
from trtllm_lens.files import StrPath, make_folder, write_file
from trtllm_lens.render.scatter import Spot, scatter
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.parallelism import Parallelism


@dataclass(frozen=True)
class Candidate:
    """A model on some GPUs. `quant_algo` is None where it is not quantized."""

    gpu: str
    tp_size: int
    pp_size: int
    ep_size: int
    attention_dp: bool
    quant_algo: str | None

    @classmethod
    def of(cls, gpu: Gpu, layout: Parallelism, quant_algo: str | None) -> Candidate:
        sizes = layout.tp_size, layout.pp_size, layout.moe_ep_size or 1
        return cls(gpu.name, *sizes, layout.enable_attention_dp, quant_algo)

    @property
    def layout(self) -> Parallelism:
        return Parallelism(self.tp_size, self.pp_size, moe_ep_size=self.ep_size, enable_attention_dp=self.attention_dp)


@dataclass(frozen=True)
class Dropped(Candidate):
    """One that cannot serve. `code` is that of the finding, or of the refusal."""

    code: str
    reason: str


@dataclass(frozen=True)
class Plan(Candidate):
    """One that serves `concurrency` users, of whom `max_concurrency` fit at once. The others wait, within `ttft_ms`.

    Times and rates are estimates, and count output tokens. `bound` is what most of a generation step goes to.
    """

    concurrency: int
    max_concurrency: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_second_per_user: float
    tokens_per_second_per_gpu: float
    bound: str
    dollars_per_million_tokens: float | None
    meets_limits: bool
    command: str
    untimed: tuple[str, ...]


@dataclass(frozen=True)
class PlanResult:
    """`plans` has the best first. `notes` say how far to trust the figures."""

    question: Question
    title: str
    source: str
    plans: tuple[Plan, ...]
    dropped: tuple[Dropped, ...]
    notes: tuple[str, ...]

    @property
    def best(self) -> Plan | None:
        """None where no plan meets the limits. The first of `plans` is then the nearest miss."""
        return next((plan for plan in self.plans[:1] if plan.meets_limits), None)

    @property
    def ok(self) -> bool:
        return self.best is not None

    def to_dict(self) -> dict[str, Any]:
        question = self.question
        fields = {
            "model": self.title,
            "source": self.source,
            "input_len": question.input_len,
            "output_len": question.output_len,
            "limits": {"ttft_ms": question.ttft_ms, "tpot_ms": question.tpot_ms},
            "estimate": True,
            "plans": [asdict(plan) | {"gpus": plan.layout.world_size} for plan in self.plans],
            "dropped": [asdict(entry) for entry in self.dropped],
            "notes": self.notes,
        }
        return document("plan", fields)

    def to_svg(self) -> str:
        """Each plan's speed for one user against its throughput for one GPU."""
        several = len(self.question.concurrencies) > 1
        spots = [
            Spot(
                plan.tokens_per_second_per_user,
                plan.tokens_per_second_per_gpu,
                series=plan.gpu,
                shape=plan.quant_algo or "unquantized",
                line=None if plan.max_concurrency < plan.concurrency else str(plan.layout) * several,
                label=str(plan.layout) + f", {plan.concurrency} users" * several,
                is_faint=not plan.meets_limits or plan.max_concurrency < plan.concurrency,
                is_chosen=plan is self.best,
            )
            for plan in self.plans
        ]
        question = self.question
        users = ", ".join(map(str, question.concurrencies))
        about = f"Estimates for {question.input_len:,} tokens in, {question.output_len:,} out and {users} users."
        about += " Hollow: misses a limit, or not all users fit." * any(spot.is_faint for spot in spots)
        axes = "output tokens a second for each user", "output tokens a second for each GPU"
        return scatter(self.title, about, axes, spots)

    def save(self, path: StrPath) -> Path:
        target = Path(path)
        require_svg(target)
        make_folder(target.parent)
        write_file(target, self.to_svg())
        return target


def require_svg(path: Path) -> None:
    if path.suffix.lower() != ".svg":
        raise InputError(f"-o {path}: the picture is an SVG. Name a file that ends in .svg.")
