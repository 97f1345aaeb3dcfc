"""The interface of a back end, and of the front ends that it holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct

from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.results import Finding, Fit, Memory, Review, ShardCheck, located
from trtllm_lens.spec.deployment import KV_FRACTION, Change, Deployment
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.parallelism import Parallelism

if TYPE_CHECKING:
    from trtllm_lens.backends.fusion_rules import Rule

AnyDeployment = TypeVar("AnyDeployment", bound=Deployment)
AnyRequest = TypeVar("AnyRequest", bound="Request")


class Built(Struct, frozen=True):
    """One rank's network. It carries the model's config and the settings that were really used."""

    network: Network
    notes: tuple[Note, ...] = ()


class Prepared(ABC):
    """A request that a front end has accepted. It is sent to worker processes, so it must pickle."""

    world_size: int
    stages: int

    @abstractmethod
    def build(self, ranks: Sequence[int]) -> Iterator[Built]:
        """The networks of these ranks, in order. The first that fails raises, and ends the iteration."""

    @property
    def distinct_ranks(self) -> int:
        """About how many ranks cost a whole build, while the others follow from them. No more workers pay."""
        return self.world_size

    def check_checkpoint(self) -> ShardCheck:
        """What the headers of the weights show, where the request names any."""
        return ShardCheck()


class Frontend(Protocol):
    """The code that defines networks. One front end serves many requests: a fix is tried on it too."""

    @property
    def version(self) -> str:
        """The release of TensorRT-LLM that it runs or follows."""
        ...

    def prepare(self, request: Any) -> Prepared:
        """Take a request of its own back end, and refuse all that can be refused before a worker starts."""
        ...


class MissingFrontend(Struct, frozen=True):
    """Stands where no front end can run here. The rules that need no network still can."""

    reason: str
    version: str = ""

    def prepare(self, request: Any) -> Prepared:
        raise Unsupported(self.reason)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A command line as its back end has read it, with the front end that is to run. Each back end has a subclass.

    `kv_fraction` is set where the user gives one and no config holds it. Without `shortcuts`, no rank is
    derived from another, or from a model that is cut to a few blocks.
    """

    backend: ClassVar[str]

    frontend: Frontend = MissingFrontend("No front end is chosen.")
    notes: tuple[Note, ...] = ()
    kv_fraction: float | None = None
    is_trial: bool = False
    shortcuts: bool = True

    def prepare(self) -> Prepared:
        return self.frontend.prepare(self)

    def resolve(self, deployment: AnyDeployment) -> AnyDeployment:
        """The deployment that a network records, with those of the request's settings that it does not."""
        return deployment.changed(Change({KV_FRACTION: self.kv_fraction})) if self.kv_fraction else deployment


class Spelling(Struct, frozen=True):
    """A change as the user makes it: flags, options of the YAML file, and the part that takes a new checkpoint."""

    flags: tuple[str, ...] = ()
    options: Mapping[str, Any] = {}
    conversion: Change = msgspec.field(default_factory=Change)


class Setting(Struct, frozen=True):
    """One resolved setting. `asked` spells what the user chose, and is empty where they left it to the `default`.

    It `is_modelled` where the figures of time and memory follow what it does.
    """

    value: Any
    asked: str = ""
    default: Any = None
    is_modelled: bool = False


class Choice(NamedTuple):
    """What a plan has chosen for one deployment, where the user has not. Its YAML file would go into `folder`.

    `quant_algo` is None for the checkpoint's own. `role` is "prefill" or "decode" for a worker of a pair.
    `prompt_len` is that of the prompts that it must read.
    """

    layout: Parallelism
    limits: Change
    quant_algo: str | None
    role: str
    prompt_len: int
    folder: Path


class Planned(NamedTuple):
    """A plan's command line, and the request that it reads as.

    Where it adds `options` to the user's, the line names an `options_file` that is yet to get `options_text`.
    """

    request: Request
    command: str
    options: Mapping[str, Any]
    options_file: str | None = None
    options_text: str = ""


class Backend(ABC, Generic[AnyRequest, AnyDeployment]):
    """What differs between the back ends. The review, the fit and the search for fixes ask it, and never its name."""

    title: str
    fusion_rules: Sequence[Rule]
    # Whether a front end starts and builds in well under a second. If not, workers and trials are used sparingly.
    is_quick: bool
    # Whether its networks depend on the GPU.
    follows_gpu: bool
    has_attention_dp: bool
    has_pairs: bool  # Whether prefill and decode workers are planned for it.
    # Whether its rules' finding replaces a front end's refusal of the same code, and not the other way round.
    rules_explain_refusals: bool

    # Reading and spelling command lines.

    @abstractmethod
    def read_request(self, source: Any, flags: Mapping[str, Any], gpu: Gpu | None, verbose: bool) -> Request:
        """`source` names the model. With `verbose`, what TensorRT-LLM prints goes to the terminal."""

    @abstractmethod
    def request_behind(self, network: Network, flags: Mapping[str, Any]) -> AnyRequest:
        """The request on which changes to a saved network are tried. `flags` may name another front end."""

    @abstractmethod
    def fixed_settings(self, source: Any, flags: Mapping[str, Any], gpu: Gpu) -> Change:
        """The sizes and the limits that the user's flags and files set, which a plan must keep."""

    @abstractmethod
    def planned(self, source: Any, flags: Mapping[str, Any], choice: Choice, gpu: Gpu) -> Planned: ...

    @abstractmethod
    def spell(self, deployment: AnyDeployment, change: Change) -> Spelling: ...

    @abstractmethod
    def offer(self, deployment: AnyDeployment, changes: Sequence[Change]) -> str:
        """Changes that would each do, as the subject of a sentence."""

    # Deployments.

    @abstractmethod
    def deployment_of(self, network: Network) -> AnyDeployment:
        """The deployment that a network records. Its `unread` says why, where that cannot be read."""

    @abstractmethod
    def requested(self, request: AnyRequest) -> AnyDeployment | None:
        """As much of the deployment as can be read with no front end."""

    @abstractmethod
    def trial(self, request: AnyRequest, deployment: AnyDeployment) -> AnyRequest:
        """The request for a changed deployment, on the same front end."""

    @abstractmethod
    def settings(self, deployment: AnyDeployment) -> Mapping[str, Setting]:
        """By the names that users write, each in one spelling. There are none where a network records none."""

    def is_unset(self, deployment: AnyDeployment, name: str) -> bool:
        """Whether a setting that `settings` lacks was left unset. If not, the network's file did not record it."""
        return False

    # Rules.

    @abstractmethod
    def check(self, deployment: AnyDeployment) -> list[Finding]:
        """The rules that read only the deployment."""

    def foresee(self, deployment: AnyDeployment) -> list[Finding]:
        """All that can be told of a deployment that has no network."""
        return self.check(deployment)

    @abstractmethod
    def inspect(self, facts: Facts, deployment: AnyDeployment) -> Review:
        """The rules that read a network, and its memory."""

    def left_out(self, network: Network, deployment: AnyDeployment) -> tuple[str, ...]:
        """What the deployment has and the network does not show, each in a few words."""
        return ()

    def check_together(self, reviews: Sequence[Review]) -> Iterable[Finding]:
        """Its own rules across the ranks."""
        return ()

    def check_pair(self, prefill: AnyDeployment, decode: AnyDeployment) -> Iterable[Finding]:
        """What the settings tell of the cache's way from one worker to the other, where it `has_pairs`."""
        return ()

    def locate(self, facts: Facts, finding: Finding) -> Finding:
        """A finding of `check`, at its layers in this network."""
        return located(facts, finding)

    @abstractmethod
    def check_gpu(self, deployment: AnyDeployment, reviews: Sequence[Review], gpu: Gpu) -> Iterable[Finding]:
        """What the GPU that the user names adds, besides the fit. `reviews` is empty where there is no network."""

    @abstractmethod
    def has_kernels(self, deployment: AnyDeployment, reviews: Sequence[Review], gpu: Gpu) -> bool: ...

    @abstractmethod
    def least_sm(self, deployment: AnyDeployment, reviews: Sequence[Review]) -> int: ...

    # Memory that is short.

    @abstractmethod
    def least_bytes(self, deployment: AnyDeployment, memory: Memory) -> float:
        """What a rank needs however it is started. A GPU with less, beyond the estimate's error, is an error."""

    @abstractmethod
    def drivers(self, deployment: AnyDeployment) -> Mapping[str, object]:
        """The settings that a part of the memory may be blamed on, with their values as they are typed."""

    @abstractmethod
    def short_cache_text(self, deployment: AnyDeployment, fit: Fit) -> str:
        """What happens where the KV cache does not hold one longest sequence."""

    @abstractmethod
    def relieve(self, deployment: AnyDeployment, shortage: Finding, fit: Fit, memory: Memory) -> Finding:
        """A finding of the fit, with the advice and the changes that may clear it. `memory` is the fullest rank's."""

    # Fixes.

    @abstractmethod
    def candidates(
        self,
        deployment: AnyDeployment,
        finding: Finding,
        faults: Collection[str],
        should_fit: Callable[[AnyDeployment], bool] | None,
    ) -> list[Change]:
        """The changes that may clear a finding, the least invasive first. None is offered before it has been tried.

        `faults` are the codes of all the deployment's. `should_fit` estimates the memory, where any is known.
        """

    def other_layouts(self, deployment: AnyDeployment) -> Iterable[Change]:
        """The layouts on as many GPUs that `candidates` leaves out."""
        return ()
