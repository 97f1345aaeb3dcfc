"""The functions that `hidden_act` can name, spelled out in the layers that TensorRT-LLM uses for them."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtllm_lens.backends.tensorrt.embedded.functional.compute import activation
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import halves
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value


def silu(x: Value) -> Value:
    return x * activation(x, "SIGMOID")


def gelu(x: Value) -> Value:
    """The tanh approximation, which TensorRT-LLM uses for every kind of GELU."""
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3.0)
    return 0.5 * x * (activation(inner, "TANH") + 1.0)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "silu": silu,
    "gelu": gelu,
    "gelu_new": gelu,
    "gelu_fast": gelu,
    "gelu_pytorch_tanh": gelu,
    "openai-gelu": gelu,
    "relu": lambda x: activation(x, "RELU"),
    "squared-relu": lambda x: activation(x, "RELU") ** 2.0,
    "relu2": lambda x: activation(x, "RELU") ** 2.0,
    "sigmoid": lambda x: activation(x, "SIGMOID"),
    "quick_gelu": lambda x: x * activation(1.702 * x, "SIGMOID"),
    "tanh": lambda x: activation(x, "TANH"),
}

# These halve their input: the function of the second half gates the first.
GATED_ACTIVATIONS = {"swiglu": "silu", "fast-swiglu": "silu", "geglu": "gelu"}


def gated(x: Value, width: int, function: str) -> Value:
    value, gate = halves(x, width)
    return ACTIVATIONS[function](gate) * value


def activate(x: Value, width: int, name: str) -> Value:
    return gated(x, width, GATED_ACTIVATIONS[name]) if name in GATED_ACTIVATIONS else ACTIVATIONS[name](x)
