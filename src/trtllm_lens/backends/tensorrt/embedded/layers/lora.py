"""Low-rank adapters. Their weights are not in the network: each request passes pointers to its own."""

from __future__ import annotations

from collections.abc import Sequence

from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Value
from trtllm_lens.backends.tensorrt.embedded.module import Module, scoped
from trtllm_lens.dtypes import TYPE_IDS


class Lora(Module):
    """The adapters of one or more targets that read the same input. `widths` maps each to its output's size."""

    def __init__(self, parent: Module, name: str, in_features: int, widths: dict[str, int]) -> None:
        super().__init__(parent, name)
        self.in_features = in_features
        self.widths = widths
        self.dora = Dora(parent, name.replace("lora", "dora"), widths) if self.plugins.dora_plugin else None

    @classmethod
    def if_targeted(cls, parent: Module, name: str, in_features: int, widths: dict[str, int]) -> Lora | None:
        if all(target in parent.context.adapters.targets for target in widths):
            return cls(parent, name, in_features, widths)
        return None

    @scoped
    def __call__(self, x: Value) -> Sequence[Value]:
        if x.dtype == "fp4":
            problem = f"--norm_quant_fusion hands {self.path} input in FP4, which LoRA cannot read."
            raise self.failure(problem, "Use --norm_quant_fusion disable.", "flag-conflict")
        dtype = self.plugins.dtype_of("lora_plugin") or x.dtype
        fields = {
            "in_hidden_size": self.in_features,
            "transa": 0,
            "transb": 1,
            "num_lora_modules": len(self.widths),
            "type_id": TYPE_IDS[dtype],
            "remove_input_padding": int(self.plugins.remove_input_padding),
            "max_low_rank": self.context.build.lora_config.max_lora_rank,
            "weight_index": 0,
        }
        fields |= {f"out_hidden_size_{index}": width for index, width in enumerate(self.widths.values())}
        given = self.net.inputs
        inputs = [
            x.cast(dtype),
            given["host_request_types"],
            *(given[f"{target}_lora_ranks_{self.block}"] for target in self.widths),
            *(given[f"{target}_lora_weights_pointers_{self.block}"] for target in self.widths),
            given.get("host_context_lengths"),
        ]
        return [update.cast(x.dtype) for update in self.net.plugin("Lora", fields, inputs)]

    def rescaled(self, adapted: Value) -> Value:
        """A layer's output with the updates added, as DoRA leaves it where the build has that."""
        return self.dora(adapted) if self.dora else adapted


class Dora(Module):
    """Scales each column of an adapted output by the magnitude that the request's adapter brings."""

    def __init__(self, parent: Module, name: str, widths: dict[str, int]) -> None:
        super().__init__(parent, name)
        self.widths = widths

    @scoped
    def __call__(self, x: Value) -> Value:
        dtype, given = self.plugins.dtype_of("lora_plugin") or x.dtype, self.net.inputs
        first, *more = self.widths.values()
        fields = {
            "type": TYPE_IDS[dtype],
            "remove_input_padding": int(self.plugins.remove_input_padding),
            "out_hidden_sizes": [first, *more] if more else first,
        }
        pointers = (given[f"{target}_lora_weights_pointers_{self.block}"] for target in self.widths)
        inputs = [x.cast(dtype), given["host_request_types"], *pointers, given.get("host_context_lengths")]
        return self.net.plugin("Dora", fields, inputs)[0].cast(x.dtype)
