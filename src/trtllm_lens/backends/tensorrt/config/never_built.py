"""The refusal of a model or an algorithm that no release of the TensorRT back end could build."""

from __future__ import annotations

from trtllm_lens.errors import Unsupported
from trtllm_lens.releases.architectures import EVER_BUILT

WAY_FORWARD = (
    "TensorRT-LLM serves newer models with its PyTorch back end: see it with `trtllm-lens trtllm-serve MODEL`, "
    "or `trtllm-lens check --backend pytorch`."
)


_SLIP = "Or did you mean"
OTHER_ALGORITHM = "To draw the model quantized another way, pass --quant_algo."


def never_built(origin: str, what: str, otherwise: str = "") -> Unsupported:
    problem = f"{origin}: trtllm-build and its TensorRT back end never had {what}, in any release."
    return Unsupported(f"{problem} {WAY_FORWARD} {otherwise}".rstrip())


def refuse_if_never_built(architecture: str, origin: str, otherwise: str = "") -> None:
    if architecture.lower() in map(str.lower, EVER_BUILT):
        return
    # Only swapped letters count as a slip: one letter or digit more often names another model.
    slips = [f"{_SLIP} {name}?" for name in EVER_BUILT if sorted(name.lower()) == sorted(architecture.lower())]
    raise never_built(origin, f"the architecture {architecture[:80]}", slips[0] if slips else otherwise)
