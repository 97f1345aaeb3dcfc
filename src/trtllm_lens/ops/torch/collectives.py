"""The operators that move tensors between ranks."""

from __future__ import annotations

from functools import partial

from trtllm_lens.ops.description import OperandRole, OpKind
from trtllm_lens.ops.fields import Fields, count, integer, joined, ranks
from trtllm_lens.ops.torch.calls import described
from trtllm_lens.ops.words import ranks_text

# AllReduceFusionOp and AllReduceStrategy, in tensorrt_llm/functional.py.
_NORM = "residual + RMS norm"
_AFTER = {
    0: "",
    1: _NORM,
    2: "residual",
    3: f"RMS norm + {_NORM}",
    **dict.fromkeys((4, 5, 6, 7), f"{_NORM} + quantize"),
    8: _NORM,
}
_STRATEGIES = "NCCL MIN_LATENCY UB AUTO ONESHOT TWOSHOT LOWPRECISION MNNVL NCCL_SYMMETRIC SYMM_MEM"


class ExchangeFields(Fields):
    group = ranks()

    def peers(self, rank: int) -> tuple[int, ...]:
        return self.group

    @property
    def summary(self) -> str:
        return ranks_text(self.group) if self.given("group") else ""


class TensorParallelSumFields(Fields):
    """Any all-reduce. One that is given a workspace and no `group` names no ranks."""

    @property
    def after(self) -> str:
        """The steps that follow the sum in the same kernel."""
        return _NORM if "residual" in self.arguments else ""

    @property
    def quantizes(self) -> bool:
        return "quantize" in self.after

    @property
    def steps(self) -> str:
        return self.after and joined("all-reduce", "bias" in self.arguments and "bias", self.after)


class FusedAllReduceFields(ExchangeFields, TensorParallelSumFields):
    op = integer()
    strategy = integer()

    @property
    def after(self) -> str:
        fusion = self.given("op") or 0
        return _AFTER.get(fusion, f"fusion {fusion}")

    @property
    def strategy_name(self) -> str:
        return dict(enumerate(_STRATEGIES.split())).get(self.strategy, str(self.strategy))

    @property
    def summary(self) -> str:
        chosen = self.given("strategy") is not None and self.strategy_name != "AUTO" and self.strategy_name
        return ", ".join(part for part in (super().summary, chosen) if part)


class GemmExchangeFields(ExchangeFields):
    group = ranks(also="tp_group")


class AllToAllFields(Fields):
    """A token goes to the ranks of its `top_k` experts. That is 0 where the call does not tell."""

    ep_size = count(also="cp_size")
    top_k = count(implied=0)

    def peers(self, rank: int) -> tuple[int, ...]:
        """Upstream's calls take a workspace, and name no ranks."""
        return tuple(self.values.get("group") or ())

    @property
    def summary(self) -> str:
        return f"{self.ep_size} ranks" if self.given("ep_size") else ""


class StageSendFields(Fields):
    tgt_rank = integer(also="peer")

    def peers(self, rank: int) -> tuple[int, ...]:
        return rank, self.tgt_rank

    @property
    def summary(self) -> str:
        return "" if self.given("tgt_rank") is None else f"to rank {self.tgt_rank}"


class StageReceiveFields(Fields):
    src_rank = integer(also="peer")

    def peers(self, rank: int) -> tuple[int, ...]:
        return self.src_rank, rank

    @property
    def summary(self) -> str:
        return "" if self.given("src_rank") is None else f"from rank {self.src_rank}"


_collective = partial(described, collective=True)
_sum = partial(_collective, kind=OpKind.ALL_REDUCE, word="all-reduce", fields=TensorParallelSumFields)
_all_to_all = partial(_collective, kind=OpKind.ALL_TO_ALL, fields=AllToAllFields)
OPERATORS = (
    *_sum("allreduce allreduce_pg tunable_allreduce", fields=FusedAllReduceFields),
    *_sum("mnnvl_fusion_allreduce"),
    *_sum("moe_allreduce moe_finalize_allreduce", steps=f"sum of experts + all-reduce + {_NORM}"),
    *_collective("userbuffers_allreduce_finalize", OpKind.ALL_GATHER, "all-gather"),
    *_collective(
        "allgather allgather_pg allgather_list allgather_list_pg",
        OpKind.ALL_GATHER,
        "all-gather",
        fields=ExchangeFields,
    ),
    *_collective(
        "reducescatter reducescatter_pg reducescatter_list reducescatter_list_pg",
        OpKind.REDUCE_SCATTER,
        "reduce-scatter",
        fields=ExchangeFields,
    ),
    *_all_to_all("alltoall_helix", word="all-to-all", fields=ExchangeFields),
    *_all_to_all("moe_comm alltoall_helix_native", word="all-to-all"),
    *_all_to_all("mnnvl_moe_alltoallv_prepare_without_allgather", word="all-to-all of the routing"),
    *_all_to_all("moe_a2a_dispatch", word="all-to-all dispatch"),
    *_all_to_all("moe_a2a_combine", word="all-to-all combine"),
    *_collective("pp_send_tensors", OpKind.SEND, "send", fields=StageSendFields),
    *_collective(
        "pp_recv_tensors", OpKind.RECEIVE, "receive", fields=StageReceiveFields, roles={"tensors": OperandRole.RESULT}
    ),
    *_collective(
        "nvfp4_gemm_allreduce",
        OpKind.GEMM,
        "NVFP4 GEMM",
        fields=GemmExchangeFields,
        steps="NVFP4 GEMM + all-reduce",
        precision="nvfp4",
    ),
)
