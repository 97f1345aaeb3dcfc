"""The fields of one Hugging Face config, read alike whether transformers 4 or 5 saved it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.releases import first_with
from trtllm_lens.spec.notes import Note

# For these a null is a value of its own, so it does not bring in the class's default.
_NULLABLE = ("num_key_value_heads", "attn_logit_softcapping", "final_logit_softcapping")
_ROPE_NUMBERS = ("factor", "low_freq_factor", "high_freq_factor")
_TRAINED_LENGTH = "original_max_position_embeddings"
_NOT_SCALING = ("rope_theta", "partial_rotary_factor")
_ROPE_KINDS = ("rope_type", "type")  # transformers goes by the first that is set, and TensorRT-LLM by the last.


class HuggingFaceFields(ConfigFields):
    """A config with its class's defaults filled in. `notes` gathers what its reader should hear of."""

    def __init__(
        self, given: ConfigFields, family: str, defaults: Mapping[str, Any], aliases: Mapping[str, str]
    ) -> None:
        self.family = family
        data = dict(given.data)
        for alias, name in aliases.items():
            if data.get(alias) is not None:
                data[name] = data.pop(alias)
        parameters = given.section("rope_parameters")
        if parameters.has("full_attention"):  # transformers 5 has a set for each kind of block in Gemma 3.
            if (local := parameters.section("sliding_attention")).has("rope_theta"):
                data["rope_local_base_freq"] = local.number("rope_theta")
            parameters = parameters.section("full_attention")
        self._rope = given.section("rope_scaling") if data.get("rope_scaling") else parameters
        for rope in (self._rope, parameters):
            data |= {name: rope.number(name) for name in _NOT_SCALING if rope.has(name)}
        self.defaulted = {
            name: value
            for name, value in defaults.items()
            if name not in data or (data[name] is None and name not in _NULLABLE)
        }
        super().__init__(data | self.defaulted, given.origin, given.prefix, given.release)
        self.notes: list[Note] = []
        self.pass_over("rope_scaling", "rope_parameters")

    def pass_over(self, *names: str) -> None:
        """Count the fields as known, though nothing reads them here."""
        self._read.update(names)

    def reads(self, what: str) -> bool:
        """Whether this release's converter reads something that the first did not, such as `qwen.head_dim`."""
        return what in self.release.converter_reads

    def optional_integer(self, name: str) -> int | None:
        return self.integer(name) if self.has(name) else None

    def rope_scaling(self) -> dict[str, Any] | None:
        """The scaling in the form of transformers 4, which TensorRT-LLM keeps as it is."""
        rope = self._rope
        scaling = {name: value for name, value in rope.data.items() if name not in _NOT_SCALING and value is not None}
        if not scaling:
            return None
        keys = [key for key in _ROPE_KINDS if rope.has(key)] or ["rope_type"]
        kind, *others = (rope.choice(key, ("default", "su", *self.release.rotary_scaling_types)) for key in keys)
        if others and others != [kind] and {kind, *others} != {"su", "longrope"}:
            self.caution(
                f"{rope.prefix}rope_type is {kind} but {rope.prefix}type is {others[0]}. The network follows "
                "rope_type, as transformers does. TensorRT-LLM would take type: remove it before you convert."
            )
        if kind == "default":
            return None
        scaling |= {name: kind for name in _ROPE_KINDS if name in scaling}
        scaling |= {name: rope.number(name) for name in _ROPE_NUMBERS if name in scaling}
        if _TRAINED_LENGTH in scaling:
            scaling[_TRAINED_LENGTH] = rope.integer(_TRAINED_LENGTH)
        return scaling | {name: rope.numbers(name) for name in ("short_factor", "long_factor") if name in scaling}

    def require_rope_scaling(self, *names: str) -> dict[str, Any]:
        scaling = self.rope_scaling()
        if scaling is None:
            raise self.error("rope_scaling", f"an object with {' and '.join(names)}")
        return scaling | {name: self._rope.numbers(name) for name in names}

    def caution(self, message: str) -> None:
        self.notes.append(Note("model_config", "caution", f"{self.origin}: {message}"))

    def remark(self, message: str) -> None:
        self.notes.append(Note("model_config", "derived", f"{self.origin}: {message}"))

    def dropped(self, name: str, instead: str, later_read: str = "") -> None:
        """Say that TensorRT-LLM passes over a field that changes what the model computes.

        `later_read` is its name in `converter_reads`, if a later release reads it.
        """
        later = first_with(lambda release: later_read in release.converter_reads, after=self.release)
        self.caution(
            f"{self.release.title} passes over {self.prefix}{name}, so the network has {instead}. "
            "An engine built this way would not compute what the model does."
            + (f" With --release {later.name} it is read." if later else "")
        )
