"""Times of models' `transformers` definitions, against PyTorch's FLOP counter and TensorRT-LLM's own recordings."""

import json

import pytest
from recordings import RECORDED, recording

from trtllm_lens import plan
from trtllm_lens.analysis.timing.steps import StepTimer
from trtllm_lens.backends.pytorch.request import serve_request
from trtllm_lens.ops import OpKind, operator_of
from trtllm_lens.ops.cost import Workload
from trtllm_lens.spec.gpus import GPUS, find_gpu

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")

B200 = GPUS["B200"]
SIZES = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 512, "head_dim": 32}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048, "dtype": "bfloat16"}
DENSE = SIZES | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
EXPERTS = SIZES | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
EXPERTS |= {"num_local_experts": 8, "num_experts_per_tok": 2}


def defined(config, **flags):
    request = serve_request(config, {"frontend": "transformers", **flags}, find_gpu("B200"))
    return next(iter(request.prepare().build([0]))).network


@pytest.mark.parametrize("config", [DENSE, EXPERTS], ids=["dense", "experts"])
def test_gemm_flops_equal_pytorchs_count(config):
    from torch.utils.flop_counter import FlopCounterMode

    settings = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModelForCausalLM.from_config(settings, experts_implementation="eager")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(torch.arange(3 * 37).reshape(3, 37), logits_to_keep=1)
    counted = counter.get_flop_counts()["Global"][torch.ops.aten.mm]

    network = defined(config)
    times = StepTimer(network).layers(B200, Workload.context(3, 37))
    kinds = (OpKind.GEMM, OpKind.EXPERTS)
    assert sum(t.flops for index, t in times.items() if operator_of(network.layers[index]).kind in kinds) == counted


@pytest.mark.parametrize(("name", "flags"), [("dense", {}), ("latent-experts", {"ep_size": 2})])
def test_a_definition_takes_about_as_long_as_tensorrt_llms_own_kernels(name, flags):
    config = json.loads((RECORDED / name / "config.json").read_text())
    timers = StepTimer(defined(config, tp_size=2, **flags)), StepTimer(recording(name))
    for workload in (Workload.generation(8, 4000), Workload.context(8, 4000)):
        ours, theirs = (timer.step(B200, workload) for timer in timers)
        assert ours.untimed == ()
        assert ours.flops == pytest.approx(theirs.flops, rel=0.01)
        assert ours.ms == pytest.approx(theirs.ms, rel=0.15)


def test_a_plan_in_fp8_has_an_fp8_cache_unless_the_user_names_another():
    def best(**flags):
        load = {"input_len": 2000, "output_len": 10, "concurrency": 8}
        return plan(DENSE, **load, gpu="H100", tp_size=1, quant_algo="FP8", frontend="transformers", **flags).best

    narrow, wide = best(), best(config={"kv_cache_config": {"dtype": "auto"}})
    assert narrow.max_concurrency == pytest.approx(2 * wide.max_concurrency, rel=0.01)
    assert (narrow.options, wide.options) == ({"kv_cache_config": {"dtype": "fp8"}}, {})
