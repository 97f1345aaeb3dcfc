"""What the checks find, as plain data that crosses process boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.modules import any_block, common_module
from trtllm_lens.graph.network import Shape
from trtllm_lens.spec.deployment import Change, Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

# A layout that brings one of these is not offered, even where it is only a warning.
PARALLELISM_CODES = frozenset(
    (
        *("heads-not-divisible", "kv-heads-not-divisible", "hidden-not-divisible", "intermediate-not-divisible"),
        *("experts-not-divisible", "vocabulary-not-divisible", "quantized-shard", "kernel-alignment"),
        *("all-reduce-size", "converter-lacks"),
    )
)
STAGE_CODES = frozenset(("blocks-lost", "too-many-stages"))
ENCODERS = "encoders' weights"  # The part of the memory that a multimodal model has besides its text model.
REBUILD_ADVICE = "Build every rank from one config, with the same flags."
# What stopped a front end may be the effect of a fault that the rules can name.
SYMPTOM_CODES = ("tensorrt-rejects", "upstream-refuses", "plugin-signature")

# What no run of their kind checks. Like routine notes, the terminal shows them on request.
ALLOWANCES = "The exact memory of NCCL, CUDA graphs and the autotuner: fixed allowances stand for them."
OWN_CODE = "What TensorRT-LLM's own code for this model refuses or fuses: this is the model's definition."
GIVEN_FLAGS = "Ignored flags and the checkpoint: a saved network records only the settings that were used."
NO_WEIGHTS = "The checkpoint's tensors: no safetensors files are given."
STANDING_CAVEATS = (ALLOWANCES, OWN_CODE, GIVEN_FLAGS, NO_WEIGHTS)

_NOTE_KINDS: dict[str, tuple[str, Severity, str]] = {
    "overridden": ("flag-overridden", "warning", "Remove the flag, or change what overrides it."),
    "no-effect": ("flag-no-effect", "warning", "Remove the flag."),
    "harmless": ("flag-no-effect", "note", ""),
    "later": ("flag-applies-later", "note", ""),
    "derived": ("setting-derived", "note", ""),
    "routine": ("setting-derived", "note", ""),
    "caution": ("caution", "warning", ""),
}
# These steer what a dry run writes, and have no bearing on the build.
_OUTPUT_SETTINGS = ("output_dir", "visualize_network", "detail", "focus")


class Finding(Struct, frozen=True):
    """One fault, however many blocks have it.

    `module` has a `*` for the block's number where several blocks do, and is empty for the whole model.
    `layers` are the indices of the layers at fault, in the network of the first of `ranks`.
    `ranks` is empty where no network shows the fault. `changes` may clear it: they are tried, and become the `fix`.
    A note `is_routine` where it only repeats a default. The terminal shows it on request.
    """

    code: str
    severity: Severity
    module: str
    message: str
    fix: str = ""
    layers: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()
    changes: tuple[Change, ...] = ()
    is_routine: bool = False

    @classmethod
    def of(cls, note: Note) -> Finding:
        if note.setting in _OUTPUT_SETTINGS:
            return cls("output", "note", "", note.message)
        code, severity, fix = _NOTE_KINDS[note.kind]
        return cls(code, severity, "", note.message, fix, is_routine=note.kind == "routine")

    @property
    def is_fault(self) -> bool:
        """Whether a fix must not bring it about."""
        return self.severity == "error" or self.code in PARALLELISM_CODES or self.code == "does-not-fit"


class Traffic(Struct, frozen=True):
    """The `count` collectives of one kind, each of which is handed `bytes_per_token`."""

    collective: str
    module: str
    count: int
    group: tuple[int, ...]
    bytes_per_token: int


class MemoryPart(Struct, frozen=True):
    """One term of what a rank holds before any KV cache. `settings` are those that drive it, the surest first."""

    name: str
    bytes: int
    settings: tuple[str, ...] = ()


# An H100 has 81,559 MiB in nvidia-smi, and 79.10 GiB for CUDA. The context is what the other figures of the sample log
# in TensorRT-LLM's memory.md leave unexplained.
_DRIVER = MemoryPart("driver's reserve", 560 << 20)
_CONTEXT = MemoryPart("CUDA context", 768 << 20)
RESERVE_BYTES = _DRIVER.bytes + _CONTEXT.bytes


NCCL = MemoryPart("NCCL's buffers", 256 << 20)  # No source gives it: it depends on NCCL's version and on the links.


class CachePool(Struct, frozen=True):
    """The KV cache of the blocks that keep a sequence's last `window` tokens, or with None all of them."""

    window: int | None
    bytes_per_token: int


class Memory(Struct, frozen=True):
    """One rank's GPU memory, in bytes. `parts` lists all of it but the KV cache, and `needed_bytes` is their sum.

    `kv_tokens_at_max` is a full batch of the longest sequences. `logits_bytes` is at the largest profile.
    The KV figures are None where the network does not settle them, and `not_checked` then says why.
    """

    rank: int
    weights_bytes: int
    kv_bytes_per_token: int | None = 0
    kv_tokens_at_max: int | None = 0
    kv_bytes_at_max: int | None = 0
    activation_bytes: int = 0
    logits_bytes: int = 0
    collectives: tuple[Traffic, ...] = ()
    state_bytes: int = 0  # The recurrent state, which is reserved for a full batch.
    scratch: MemoryPart | None = None  # The share of `activation_bytes` that one flag brings about.
    buffers: tuple[MemoryPart, ...] = ()  # What the run time allocates besides.
    logits_settings: tuple[str, ...] = ("max_batch_size",)
    pools: tuple[CachePool, ...] = ()  # In the order of their windows.
    uncounted: tuple[str, ...] = ()  # What the deployment has, and could change these figures.

    @property
    def parts(self) -> tuple[MemoryPart, ...]:
        """Those that are not empty, always in the same order."""
        scratch = self.scratch or MemoryPart("", 0)
        parts = (
            MemoryPart("weights", self.weights_bytes, ("tp_size", "pp_size")),
            MemoryPart("activations", self.activation_bytes - scratch.bytes, ("max_num_tokens",)),
            scratch,
            MemoryPart("logits", self.logits_bytes, self.logits_settings),
            MemoryPart("recurrent state", self.state_bytes, ("max_batch_size",)),
            *self.buffers,
            _CONTEXT,
            _DRIVER,
        )
        return tuple(part for part in parts if part.bytes)

    @property
    def needed_bytes(self) -> int:
        return sum(part.bytes for part in self.parts)


class Exchange(Struct, frozen=True, gc=False):
    """One collective. The `group` of a `paired` one, a send or a receive, is the sender, then the receiver."""

    op: str
    group: tuple[int, ...]
    dtype: str
    shape: Shape
    module: str
    layer: int
    paired: bool


class ShardCheck(Struct, frozen=True):
    """`checked` counts the checkpoint's shards that were held against the model. `not_checked` says what was not."""

    problems: tuple[Finding, ...] = ()
    not_checked: tuple[str, ...] = ()
    checked: int = 0


class Review(Struct, frozen=True, kw_only=True):
    """What one rank's network shows. `not_checked` says which checks could not run, and why.

    `unread_collectives` are the operators whose ranks could not be read, and so are missing from `exchanges`.
    """

    deployment: Deployment
    findings: tuple[Finding, ...]
    memory: Memory
    not_checked: tuple[str, ...] = ()
    world_size: int = 1
    blocks: int = 0
    exchanges: tuple[Exchange, ...] = ()
    unread_collectives: frozenset[str] = frozenset()
    ran_release_code: bool = False  # TensorRT-LLM's own code built the network.

    def memory_on(self, gpu: Gpu | None) -> Memory:
        """The rank's memory on this GPU, which may run other kernels than the rest."""
        return self.memory


class Fit(Struct, frozen=True):
    """How the fullest rank sits in one GPU. All of it is an estimate.

    `kv_tokens_left` is None for a network whose KV cache is absent or not known. `sequences` is how many requests of
    `sequence_length` tokens, the longest, those hold at once, whatever the batch allows. `smallest` is the tp_size and
    pp_size of the fewest such GPUs that hold the model and one longest sequence.
    """

    gpu: Gpu
    fits: bool
    needed_bytes: int
    kv_tokens_left: int | None
    smallest: tuple[int, int] | None = None
    sequences: int | None = None
    sequence_length: int | None = None
    longest_held: int = 0  # The longest sequence that the cache holds, up to `sequence_length`.
    uncounted: tuple[str, ...] = ()  # As `Memory.uncounted`, of all ranks.

    @property
    def serves(self) -> bool:
        """Whether it fits with room for one longest sequence, in all its beams."""
        return self.fits and 0 not in (self.kv_tokens_left, self.sequences)


class Link(Struct, frozen=True):
    """What moves from a prefill worker to a decode worker: a prompt's KV cache, and any recurrent state."""

    transceiver: str
    cache_type: str
    tokens_per_block: int
    bytes_per_token: int
    bytes_per_request: int


class Verdict(Struct, frozen=True):
    """What all ranks show together, with the gravest findings first.

    `fit` is set where a GPU was named. `serving_gpus` are the known ones that have the kernels and the memory.
    """

    findings: tuple[Finding, ...]
    memory: tuple[Memory, ...] = ()
    not_checked: tuple[str, ...] = ()
    fit: Fit | None = None
    least_sm: int = 0
    serving_gpus: tuple[str, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def shown_at(self, log_level: str) -> list[Finding]:
        gravest = {"internal_error": 1, "error": 1, "warning": 2}.get(log_level, len(SEVERITIES))
        return [finding for finding in self.findings if finding.severity in SEVERITIES[:gravest]]


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """The same fault in several modules is one finding, at the module that holds them all."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.code, finding.message), []).append(finding)
    merged = []
    for same in alike.values():
        module = common_module(finding.module for finding in same)
        layers = sorted({index for finding in same for index in finding.layers})
        merged.append(replace(same[0], module=module or same[0].module, layers=tuple(layers)))
    return merged


def located(facts: Facts, finding: Finding) -> Finding:
    """A finding from outside the network, with the layers that do the work of the module that it names."""
    if not finding.module:
        return finding
    layers = facts.network.layers
    inside = [x for x in facts.compute if finding.module in (layers[x].module, any_block(layers[x].module))]
    return replace(finding, layers=tuple(facts.working_layers(inside)))
