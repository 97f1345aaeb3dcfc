"""Small Hugging Face configs, and a front end that sketches their recordings with no TensorRT-LLM."""

from trtllm_lens.backends.base import Built, Prepared
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.releases import release_at
from trtllm_lens.errors import BuildError
from trtllm_lens.graph.network import Cache, DynamicSize, Input, Layer, Network, Profile, RecordedStep, Tensor
from trtllm_lens.spec.gpus import find_gpu

DENSE = {
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 4,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
}
EXPERT = DENSE | {"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 128, "num_experts_per_tok": 8}
EXPERT |= {"moe_intermediate_size": 1536}
LATENT = EXPERT | {"architectures": ["DeepseekV3ForCausalLM"], "kv_lora_rank": 512, "qk_rope_head_dim": 64}
LATENT |= {"num_hidden_layers": 61, "first_k_dense_replace": 3, "intermediate_size": 18432}
HYBRID = DENSE | {"architectures": ["NemotronHForCausalLM"], "hybrid_override_pattern": "M-M*", "n_groups": 8}
HYBRID |= {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128, "conv_kernel": 4}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
MXFP4 = {"architectures": ["GptOssForCausalLM"], "quantization_config": {"quant_method": "mxfp4"}}
NO_REUSE = {"kv_cache_config": {"enable_block_reuse": False}}


def modelopt(algo, **more):
    return {"hf_quant_config": {"quantization": {"quant_algo": algo, **more}}}


def deployment(config, gpu="H100", tp=1, release="1.3.0rc3", **options):
    return Serving.read(config, {"tensor_parallel_size": tp, **options}, find_gpu(gpu), release=release_at(release))


class Recording:
    """Calls on tensors with a row for each token."""

    def __init__(self):
        self.tensors, self.layers = [], []
        self.ids = self.rows(dtype="int32")

    def rows(self, *widths, dtype="bfloat16"):
        self.tensors.append(Tensor(f"t{len(self.tensors)}", dtype, (-1, *widths), (DynamicSize("num_tokens", 1, 10),)))
        return len(self.tensors) - 1

    def call(self, op, module, width, attrs=None, writes=(), view=False, dtype="bfloat16", **inputs):
        result = self.rows(width, dtype=dtype)
        name, tensors = f"{module}/{op}_{len(self.layers)}", tuple(inputs.values())
        layer = Layer(name, op, module, tensors, (result,), attrs or {}, arguments=(*inputs,), writes=writes, view=view)
        self.layers.append(layer)
        return result

    def linear(self, x, module, width):
        self.tensors.append(Tensor(module, "bfloat16", (width, self.tensors[x].shape[-1])))
        weight = len(self.tensors) - 1
        self.layers.append(Layer(module, "CONSTANT", module, (), (weight,), parameter=f"{module}.weight"))
        return self.call("aten.mm", module, width, mat1=x, mat2=weight)

    def network(self, deployed, rank=0, caches=()):
        settings = {"backend": "pytorch", "gpu": deployed.gpu.name, "given": dict(deployed.stated)}
        return Network(
            name=deployed.model.architecture,
            source="a sketch",
            frontend="pytorch",
            rank=rank,
            world_size=deployed.parallelism.world_size,
            model_config={**deployed.model_config, "mapping": {"pp_size": deployed.parallelism.pp_size}},
            build_config=settings
            | {
                "server_options": deployed.server_options,
                "in_file": list(deployed.in_file),
                "release": deployed.release.version,
            },
            modules={},
            tensors=tuple(self.tensors),
            inputs=(Input(self.ids, ("num_tokens",), (Profile((1,), (10,), (deployed.limits.max_num_tokens,)),)),),
            outputs=(len(self.tensors) - 1,),
            layers=tuple(self.layers),
            step=RecordedStep("context", {"num_tokens": 10, "batch_size": 1}),
            caches=tuple(caches),
        )


def sketched(deployed, rank=0):
    """Like TensorRT-LLM, it asserts that the heads divide, and fuses the all-reduce unless a variable says not to."""
    model, options, tape = deployed.model, deployed.parallelism, Recording()
    ranks, hidden = options.attention_ranks, model.hidden_size
    if model.heads % ranks:
        raise BuildError("`self.num_heads % tp_size == 0` does not hold.", code="upstream-refuses")
    first = rank // options.tp_size * options.tp_size
    summing = {"group": list(range(first, first + options.tp_size)), "op": int("env_overrides" not in deployed.stated)}
    summing["op"] |= "0" in deployed.stated.get("env_overrides", {}).values()
    x, caches = tape.call("aten.embedding", "model.embed_tokens", hidden, indices=tape.ids), []
    for block in range(model.blocks // options.pp_size):
        path, recurrence = f"model.layers.{block}", model.recurrence
        x = tape.linear(x, f"{path}.self_attn.qkv_proj", hidden // ranks)
        x = tape.call("thop.attention", f"{path}.self_attn", hidden // ranks, q=x)
        x = tape.linear(x, f"{path}.self_attn.o_proj", hidden)
        if model.experts:
            by_itself = deployed.expert_backend == "TRTLLM"
            op = "trtllm.fp4_block_scale_moe_runner" if by_itself else "trtllm.fused_moe"
            x = tape.call(op, f"{path}.mlp.experts", hidden, **{"routing_logits" if by_itself else "input": x})
        else:
            x = tape.linear(x, f"{path}.mlp.gate_up_proj", 2 * model.mlp_width // ranks)
            x = tape.call("trtllm.silu_and_mul", f"{path}.mlp", model.mlp_width // ranks, x=x)
            x = tape.linear(x, f"{path}.mlp.down_proj", hidden)
        if ranks > 1:
            x = tape.call("trtllm.tunable_allreduce", f"{path}.all_reduce", hidden, summing, input=x)
        dtype = "fp8" if deployed.kv_cache_algo else "bfloat16"
        if recurrence and block in recurrence.blocks:
            shape = (recurrence.heads // ranks, recurrence.head_size, recurrence.state_size)
            caches.append(Cache(block, "ssm", "bfloat16", shape, "request"))
        else:
            shape = (1, 1, sum(model.latent)) if model.latent else (2, -(-model.kv_heads // ranks), model.head_size)
            window = deployed.model_config.get("sliding_window") if block % 2 == 0 else None
            caches.append(Cache(block, "kv", dtype, shape, "token", window))
    return tape.network(deployed, rank, caches)


class SketchingFrontend:
    version = "1.3.0rc3"

    def __init__(self):
        self.requests = []

    def prepare(self, request):
        self.requests.append(request)
        return Sketches(request.deployment, request.notes)


class Sketches(Prepared):
    def __init__(self, deployed, notes):
        self.deployed, self.notes = deployed, notes
        self.world_size, self.stages = deployed.parallelism.world_size, deployed.parallelism.pp_size

    def build(self, ranks):
        return (Built(sketched(self.deployed, rank), self.notes) for rank in ranks)
