"""Model definitions of our own that build the networks of TensorRT-LLM, with no weights and no GPU."""

from __future__ import annotations

from trtllm_lens.backends.tensorrt.config.never_built import refuse_if_never_built
from trtllm_lens.backends.tensorrt.embedded.families.falcon import FalconForCausalLM
from trtllm_lens.backends.tensorrt.embedded.families.gemma import GemmaForCausalLM
from trtllm_lens.backends.tensorrt.embedded.families.gpt import GPTForCausalLM
from trtllm_lens.backends.tensorrt.embedded.families.llama import LLaMAForCausalLM
from trtllm_lens.backends.tensorrt.embedded.families.phi3 import Phi3ForCausalLM
from trtllm_lens.backends.tensorrt.embedded.families.qwen import QWenForCausalLM
from trtllm_lens.backends.tensorrt.embedded.limits import USE_UPSTREAM
from trtllm_lens.backends.tensorrt.embedded.model import PretrainedModel, define
from trtllm_lens.errors import Unsupported

__all__ = [
    "MODEL_CLASSES",
    "FalconForCausalLM",
    "GPTForCausalLM",
    "GemmaForCausalLM",
    "LLaMAForCausalLM",
    "Phi3ForCausalLM",
    "PretrainedModel",
    "QWenForCausalLM",
    "define",
    "model_class",
]

_FAMILIES: tuple[type[PretrainedModel], ...] = (
    LLaMAForCausalLM,
    QWenForCausalLM,
    GemmaForCausalLM,
    Phi3ForCausalLM,
    GPTForCausalLM,
    FalconForCausalLM,
)

MODEL_CLASSES = {architecture: family for family in _FAMILIES for architecture in family.architectures}


def model_class(architecture: str, origin: str = "config") -> type[PretrainedModel]:
    """The family that builds a config's `architecture`. `origin` names the config in the error."""
    if architecture not in MODEL_CLASSES:
        known = ", ".join(sorted(MODEL_CLASSES))
        refuse_if_never_built(architecture, origin, f"The embedded front end has: {known}.")
        raise Unsupported(
            f"{origin}: architecture {architecture[:80]} is not one that the embedded front end has: "
            f"{known}. {USE_UPSTREAM}"
        )
    return MODEL_CLASSES[architecture]
