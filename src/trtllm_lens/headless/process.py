"""The child process in which other people's code runs, as the parent and as the child see it.

They talk over pipes, each message after its length. The parent's side imports no PyTorch.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Struct

from trtllm_lens.errors import BuildError, InputError, InternalError, LensError, Unsupported, death_text
from trtllm_lens.graph.file import decode, encode
from trtllm_lens.graph.network import Network
from trtllm_lens.printable import format_bytes

MEMORY_CAP = 3 << 30

_START = (
    "import sys; sys.path[:] = filter(None, sys.path); import importlib, json; "
    "sys.path[:], hidden = json.loads(sys.argv[1]); sys.modules.update(dict.fromkeys(hidden)); "
    "importlib.import_module(sys.argv[2]).main(*sys.argv[3:])"
)
# With these, importing TensorRT-LLM would try to join the launcher's job, of which the child is no member.
_LAUNCHER_PREFIXES = ("OMPI_", "PMI_", "PMIX_", "MV2_", "HYDRA_", "SLURM_")
# No GPU is touched and no hub is asked. Each further thread would only reserve memory.
_ISOLATION = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# No kernel is fetched from the hub either, and an older transformers fails to import beside a later `kernels`.
_HIDDEN = ("kernels",)
_LAST_OUTPUT_BYTES = 2000


class Answer(NamedTuple):
    """`details` is plain data, or structs of it, and arrives as plain data."""

    details: Any = None
    network: Network | None = None


class _Failure(Struct, frozen=True):
    """A `LensError`. The code tells its kind. Any other code is a `BuildError`'s."""

    problem: str
    fix: str
    code: str
    module: str = ""

    @classmethod
    def of(cls, error: LensError) -> _Failure:
        if isinstance(error, BuildError):
            return cls(error.problem, error.fix, error.code, error.module)
        return cls(str(error), "", error.code)

    def error(self) -> LensError:
        kinds: list[type[LensError]] = [InternalError, InputError, *InputError.__subclasses__()]
        for kind in kinds:
            if kind.code == self.code:
                return kind(self.problem)
        return BuildError(self.problem, self.fix, self.code, self.module)


class ChildProcess:
    """It runs `main` of `module` with the arguments, which calls `serve`. Messages call what runs there `subject`.

    It starts at the first question, and again in each process that gets a copy of this handle. With `verbose`, what it
    prints goes to the terminal; else that is shown only if it dies. An `isolated` one sees no GPU, no hub, and none of
    the user's folders. Threads that ask take turns.
    """

    def __init__(
        self, module: str, arguments: Sequence[str], subject: str, verbose: bool = False, isolated: bool = True
    ) -> None:
        self.module, self.arguments, self.subject = module, tuple(arguments), subject
        self._verbose, self._isolated = verbose, isolated
        self._running: _Running | None = None
        self._turns: dict[int, threading.Lock] = {}  # By process: a fork may copy a lock that is held.

    def __reduce__(self) -> tuple[Any, ...]:
        return ChildProcess, (self.module, self.arguments, self.subject, self._verbose, self._isolated)

    def ask(self, question: Any) -> Answer:
        """Raises the `LensError` that the child met. Where the child dies, a fresh one is asked once more."""
        with self._turns.setdefault(os.getpid(), threading.Lock()):
            try:
                head, network = self._exchange(question)
            except InternalError:
                head, network = self._exchange(question)
        failure, details = json.loads(head)
        if failure:
            raise msgspec.convert(failure, _Failure).error()
        return Answer(details, decode(network, f"The network that {self.subject} gave") if network else None)

    def close(self) -> None:
        if self._running:
            self._running.end()
        self._running = None

    def _exchange(self, question: Any) -> tuple[bytes, bytes]:
        if self._running is None or self._running.owner != os.getpid():
            self._running = self._start()
        process = self._running.process
        try:
            _send(process.stdin, _as_json(question))
            return _receive(process.stdout), _receive(process.stdout)
        except (EOFError, BrokenPipeError):
            raise self._death(self._running) from None
        except BaseException:  # An interrupt leaves the answer half read.
            self.close()
            raise

    def _start(self) -> _Running:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_PREFIXES)}
        environment["PYTHONHASHSEED"] = "0"  # It lists sets, of LoRA modules for one, and workers must agree.
        path = [str(entry) for entry in sys.path]
        if self._isolated:  # The user's folder may be a model's: transformers would import a `kernels.py` there.
            users = {Path.cwd(), Path(sys.argv[0]).resolve().parent} - {Path(__file__).resolve().parents[2]}
            path = [entry for entry in path if Path(entry).resolve() not in users]
            environment |= _ISOLATION
        imports = json.dumps([path, _HIDDEN if self._isolated else ()])
        command = [sys.executable, "-c", _START, imports, self.module, *self.arguments]
        return _Running(command, environment, self._verbose)

    def _death(self, running: _Running) -> InternalError:
        try:
            status = running.process.wait(5)
        except subprocess.TimeoutExpired:
            status = None
        last_output = ""
        if log := running.log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LAST_OUTPUT_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()[-5:]
            last_output = "".join(f"\n  {line}" for line in lines)
        self.close()
        message = death_text(f"The process that runs {self.subject}", status)
        return InternalError(f"{message} Its last output:{last_output}" if last_output else message)


class _Running:
    """A started child, which ends when its owner lets go of it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], verbose: bool) -> None:
        self.owner = os.getpid()
        self.log = None if verbose else tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self.process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, env=environment
        )
        self.end = weakref.finalize(self, _end, self.process, self.log, self.owner)


def _end(process: Any, log: IO[bytes] | None, owner: int) -> None:
    if os.getpid() != owner:  # A forked worker has a copy of the handle.
        return
    process.kill()
    process.wait()
    for file in (process.stdout, process.stdin.raw, log):
        if file:
            file.close()


def serve(answer: Callable[[Any], Answer], explain: Callable[[BaseException], LensError]) -> None:
    """In the child: answer the parent until it goes, then end. `explain` words any error but a `LensError`."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Whatever is printed must not get among the answers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends a child that is at work.
    gc.disable()  # Most objects stay, and the collector would only walk them, again and again.
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            question = json.loads(_receive(questions))
            try:
                details, network = answer(question)
                messages = [_as_json([None, details]), encode(network) if network else b""]
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                reason = _over_the_cap(error) or (error if isinstance(error, LensError) else explain(error))
                messages = [_as_json([_Failure.of(reason), None]), b""]
            for message in messages:
                _send(answers, message)
            gc.collect()
    sys.stdout.flush()
    os._exit(0)  # Tearing PyTorch down would take longer than a small build.


def cap_memory() -> None:
    """For a child that records. The cap is on top of what PyTorch's libraries reserve: gigabytes in a CUDA build."""
    if sys.platform != "linux":
        return
    import resource

    importlib.import_module("torch")

    with open("/proc/self/statm") as file:
        cap = int(file.read().split()[5]) * resource.getpagesize() + MEMORY_CAP
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))


def _over_the_cap(error: BaseException) -> LensError | None:
    if not (isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
        return None
    return Unsupported(
        f"The model asks for more than {format_bytes(MEMORY_CAP)} of real memory, where a dry run allots none to "
        "weights. Check the sizes in its config."
    )


def _as_json(value: Any) -> bytes:
    """Python's own JSON, which can spell an infinity."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(b"%d\n" % len(message))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    """Raises EOFError once the other side has gone."""
    header = pipe.readline()
    if not header.strip().isdigit():
        raise EOFError
    message = pipe.read(int(header))
    if len(message) < int(header):
        raise EOFError
    return message
