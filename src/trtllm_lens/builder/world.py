"""The processes that an MPI launcher started together, or this one alone."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec import Struct

from trtllm_lens.errors import InputError, LensError

Value = TypeVar("Value")

# Open MPI; MPICH, Intel MPI and srun; MVAPICH.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


class World(Struct, frozen=True):
    """Process `index` of `size`. Only the first speaks, and writes what the ranks have in common."""

    index: int = 0
    size: int = 1
    communicator: Any = None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def gather(self, step: Callable[[], Value]) -> list[Value]:
        """Every process's result of the step. If one raises, all raise, so that none is left waiting."""
        if self.size == 1:
            return [step()]
        try:
            mine: Value | LensError = step()
        except LensError as error:
            mine = error
        except BaseException:
            import traceback

            traceback.print_exc()
            self.communicator.Abort(1)
            raise
        results: list[Any] = self.communicator.allgather(mine)
        for result in results:
            if isinstance(result, LensError):
                raise result
        return results

    def first(self, step: Callable[[], Value]) -> Value:
        """The result of a step that only the first process takes."""
        return cast(Value, self.gather(lambda: step() if self.is_first else None)[0])

    def together(self, step: Callable[[], Value]) -> Value:
        """This process's own result of a step that all of them must pass."""
        kept: list[Value] = []
        self.gather(lambda: kept.append(step()))
        return kept[0]


ALONE = World()


@functools.cache
def current_world() -> World:
    """mpi4py is imported only under a launcher: starting MPI takes longer than a small build."""
    sizes = [os.environ.get(name, "") for name in _SIZE_VARIABLES]
    launched = next((int(size) for size in sizes if size.isdigit()), None)
    if launched == 1 or (launched is None and "PMIX_RANK" not in os.environ):
        return ALONE
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"An MPI launcher started this process, but mpi4py does not load: {error}. "
            "Install trtllm-lens with its mpi extra, or use --workers."
        ) from None
    communicator = MPI.COMM_WORLD
    if launched is not None and communicator.size != launched:
        raise InputError(
            f"The launcher started {launched} processes, but mpi4py sees {communicator.size}: they use different "
            "MPI libraries. Use the mpiexec that belongs to mpi4py's library, or --workers."
        )
    return World(communicator.rank, communicator.size, communicator)
