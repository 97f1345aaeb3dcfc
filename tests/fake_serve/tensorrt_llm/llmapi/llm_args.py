from types import SimpleNamespace

from mpi4py import MPI
from pydantic import BaseModel, ConfigDict

from ..bindings.executor import Policy


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class KvCacheConfig(Strict):
    free_gpu_memory_fraction: float = 0.9


class MoeConfig(Strict):
    load_balancer: dict | None = None


class TorchLlmArgs(Strict):
    """Like later releases, it has no `backend`."""

    model: str
    load_format: str = "auto"
    tensor_parallel_size: int = 1
    max_batch_size: int = 16
    max_num_tokens: int = 64
    max_seq_len: int = 128
    attn_backend: str = "TRTLLM"
    speculative_config: dict | None = None
    kv_cache_config: KvCacheConfig = KvCacheConfig()
    moe_config: MoeConfig = MoeConfig()
    policy: Policy = Policy.DEFAULT
    use_shapeless_norm: bool = False

    @property
    def parallel_config(self):
        size = self.tensor_parallel_size
        ones = dict.fromkeys(("pp_size", "cp_size", "moe_ep_size"), 1)
        sizes = dict.fromkeys(("world_size", "tp_size", "moe_tp_size"), size)
        return SimpleNamespace(
            rank=MPI.COMM_WORLD.Get_rank(), gpus_per_node=8, enable_attention_dp=False, **ones, **sizes
        )


TorchLlmArgs.model_json_schema()


def update_llm_args_with_extra_dict(arguments, extra):
    return arguments | extra
