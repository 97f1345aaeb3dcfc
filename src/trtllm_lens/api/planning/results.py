"""What `plan` returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trtllm_lens.api.planning.question import Question
from trtllm_lens.api.planning.table import USUAL_ROWS, plan_table
from trtllm_lens.builder.results import document
from trtllm_lens.errors import InputError
from trtllm_lens.files import MAX_CONFIG_BYTES, StrPath, make_folder, read_bytes, write_file
from trtllm_lens.printable import counted
from trtllm_lens.render.notebook import notebook_html
from trtllm_lens.render.scatter import Limit, Spot, scatter
from trtllm_lens.render.sections import Line, Section
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.parallelism import Parallelism


@dataclass(frozen=True)
class Candidate:
    """A model on some GPUs. `quant_algo` is None where it is not quantized."""

    gpu: str
    tp_size: int
    pp_size: int
    cp_size: int
    ep_size: int
    attention_dp: bool
    quant_algo: str | None

    @classmethod
    def of(cls, gpu: Gpu, layout: Parallelism, quant_algo: str | None) -> Candidate:
        sizes = layout.tp_size, layout.pp_size, layout.cp_size, max(layout.moe_ep_size, 1)
        return cls(gpu.name, *sizes, layout.enable_attention_dp, quant_algo)

    @property
    def layout(self) -> Parallelism:
        sizes = self.tp_size, self.pp_size, self.cp_size
        return Parallelism(*sizes, moe_ep_size=self.ep_size, enable_attention_dp=self.attention_dp)


@dataclass(frozen=True)
class Dropped(Candidate):
    """One that cannot serve. `code` is that of the finding, or of the refusal."""

    code: str
    reason: str


@dataclass(frozen=True)
class Pairing:
    """The workers of a disaggregated plan. `prefill_per_decode` is the ratio of their counts that keeps both busy."""

    prefill: Candidate
    prefill_workers: int
    decode_workers: int
    prefill_per_decode: float
    transfer_ms: float
    prefill_command: str
    prefill_options_file: str | None


@dataclass(frozen=True)
class Plan(Candidate):
    """One that serves `concurrency` users, of whom `max_concurrency` fit at once. The others wait, within `ttft_ms`.

    Times and rates are estimates, and count output tokens. `bound` is what most of a generation step goes to.
    `options` are those that it adds to the user's, in `options_file`. `warnings` are those of its check. With a
    `pair`, the layout, the command and the warnings are the decode workers'.
    """

    gpus: int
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
    options: Mapping[str, Any]
    options_file: str | None
    untimed: tuple[str, ...]
    warnings: tuple[str, ...]
    pair: Pairing | None

    @property
    def ranks(self) -> str:
        """Its layout in words."""
        if pair := self.pair:
            return f"{pair.prefill_workers} × {pair.prefill.layout} → {pair.decode_workers} × {self.layout}"
        return str(self.layout)


@dataclass(frozen=True)
class PlanResult:
    """`plans` has the best first. `notes` say how far to trust the figures."""

    question: Question
    title: str
    source: str
    plans: tuple[Plan, ...]
    dropped: tuple[Dropped, ...]
    notes: tuple[str, ...]
    _option_files: Mapping[str, str] = field(repr=False)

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
            "plans": [asdict(plan) for plan in self.plans],
            "dropped": [asdict(entry) for entry in self.dropped],
            "notes": self.notes,
        }
        return document("plan", fields)

    def to_svg(self) -> str:
        """Each plan's speed for one user against its throughput for one GPU."""
        question = self.question
        several = len(question.concurrencies) > 1
        spots = [
            Spot(
                plan.tokens_per_second_per_user,
                plan.tokens_per_second_per_gpu,
                series=plan.gpu,
                shape=plan.quant_algo or "unquantized",
                label=f"{plan.ranks}, {counted(plan.concurrency, 'user')}" if several else plan.ranks,
                is_faint=plan.ttft_ms > (question.ttft_ms or plan.ttft_ms) or plan.max_concurrency < plan.concurrency,
                is_chosen=plan is self.best,
            )
            for plan in self.plans
        ]
        users = ", ".join(map(str, question.concurrencies))
        about = f"Estimates for {question.input_len:,} tokens in, {question.output_len:,} out and {users} users."
        hollow = f"first token over {question.ttft_ms:,g} ms, or users wait" if question.ttft_ms else "users wait"
        limit = Limit(1000 / question.tpot_ms, f"at most {question.tpot_ms:g} ms a token") if question.tpot_ms else None
        axes = "output tokens a second for each user", "output tokens a second for each GPU"
        return scatter(self.title, about, axes, spots, hollow, limit)

    def _repr_html_(self) -> str:
        lines = [self.best.pair.prefill_command if self.best.pair else "", self.best.command] if self.best else []
        reasons = dict.fromkeys(f"{entry.gpu}: {entry.reason}" for entry in self.dropped)
        sections = [
            plan_table(self.plans[:USUAL_ROWS]),
            Section("The best", lines=[Line(line) for line in lines if line], is_listing=True),
            Section("Dropped", lines=[*map(Line, reasons)][:USUAL_ROWS]),
            Section("Notes", lines=[*map(Line, self.notes)]),
        ]
        return notebook_html(self._headline, sections, self.to_svg() if self.plans else "")

    def __repr__(self) -> str:
        return f"<PlanResult: {self._headline}>"

    @property
    def _headline(self) -> str:
        meeting = sum(plan.meets_limits for plan in self.plans)
        return f"{meeting} of {counted(len(self.plans) + len(self.dropped), 'deployment')} of {self.title} would do."

    def save_options(self, plans: Iterable[Plan] | None = None) -> list[Path]:
        """Write the YAML files that the lines of these plans name, or of all. A file is named after its content."""
        chosen = self.plans if plans is None else plans
        names = [name for x in chosen for name in (x.pair and x.pair.prefill_options_file, x.options_file) if name]
        paths = [Path(name) for name in dict.fromkeys(names)]
        for path in paths:
            content = self._option_files[str(path)].encode()
            if not path.exists():
                make_folder(path.parent)
                write_file(path, content)
            elif read_bytes(path, MAX_CONFIG_BYTES) != content:
                raise InputError(f"{path} was changed since a plan wrote it. Move it, or name another --options_dir.")
        return paths

    def save(self, path: StrPath) -> Path:
        target = Path(path)
        require_svg(target)
        make_folder(target.parent)
        write_file(target, self.to_svg())
        return target


def require_svg(path: Path) -> None:
    if path.suffix.lower() != ".svg":
        raise InputError(f"--output {path}: the picture is an SVG. Name a file that ends in .svg.")
