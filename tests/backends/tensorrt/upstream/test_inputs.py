"""What is settled before a release's own code runs, and so needs none."""

import pytest
from embedded_models import TINY_LLAMA, network_of
from hugging_face_models import hf_config
from msgspec import structs

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.upstream.hugging_face import own_fields
from trtllm_lens.backends.tensorrt.upstream.quantization import require_quantized
from trtllm_lens.errors import Unsupported
from trtllm_lens.releases import FIRST_RELEASE

LLAMA3 = {"rope_type": "llama3", "factor": 8.0}


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "DeciLMForCausalLM"])
@pytest.mark.parametrize(("parameters", "scaling"), [({"rope_type": "default"}, None), (LLAMA3, LLAMA3)])
def test_a_config_of_transformers_5_is_handed_over_in_the_form_of_4(architecture, parameters, scaling):
    config = hf_config(architecture, rope_parameters={**parameters, "rope_theta": 5e5}, auto_map={"AutoConfig": "a.B"})
    config["dtype"] = config.pop("torch_dtype")
    fields = own_fields(ConfigFields(config, "config"))
    assert (fields["rope_theta"], fields["rope_scaling"], fields["torch_dtype"]) == (5e5, scaling, "bfloat16")
    assert "auto_map" not in fields


def test_a_network_that_does_not_show_its_configs_quantization_is_refused():
    quantization = {"quantization": {"quant_algo": "W8A16"}}
    plain, narrow = (
        structs.replace(network_of({**TINY_LLAMA, **changes}), model_config=quantization)
        for changes in ({}, quantization)
    )
    require_quantized(narrow, "config", FIRST_RELEASE)
    with pytest.raises(Unsupported, match="W8A16, and then builds this model unquantized"):
        require_quantized(plain, "config", FIRST_RELEASE)
