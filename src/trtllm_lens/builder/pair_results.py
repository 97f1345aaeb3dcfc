"""What the check of a prefill and decode pair returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from trtllm_lens.builder.results import CheckResult, document
from trtllm_lens.render.check_report import remark_sections
from trtllm_lens.render.pair import Pair, pair_sections
from trtllm_lens.render.sections import Section


@dataclass(frozen=True, repr=False, kw_only=True)
class PairResult(CheckResult):
    """Its findings are those of both workers and of the transfer. `prefill` and `decode` are each worker's result."""

    prefill: CheckResult
    decode: CheckResult
    pair: Pair

    def to_dict(self) -> dict[str, Any]:
        workers = {
            side.role: {"count": side.count, "gpus": side.gpus, **result.to_dict()}
            for side, result in zip(self.pair.sides, (self.prefill, self.decode), strict=True)
        }
        figures = msgspec.to_builtins({"link": self.pair.link, "pair_time": self.pair.time})
        return super().to_dict() | document("check", {"workers": workers, **figures})

    def _body(self) -> list[Section]:
        findings, not_checked = remark_sections(self.verdict)
        return [findings, *pair_sections(self.pair), not_checked]
