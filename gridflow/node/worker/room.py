"""The threads, memory and GPUs that a worker shares out."""

from __future__ import annotations

from .offers import Statements

GPU_VARIABLES = (
    *(b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES", b"HIP_VISIBLE_DEVICES"),
    *(b"GPU_DEVICE_ORDINAL", b"ZE_AFFINITY_MASK"),
)


class Room:
    """Memory is MiB, and 0 where it is not counted. With no threads, it has room for one statement at a time."""

    def __init__(self, threads: int = 0, memory: int = 0, gpus: int = 0) -> None:
        self.threads, self.memory, self.gpus = threads, memory, gpus
        self._threads = self._memory = 0
        self._free_gpus = list(range(gpus))
        self._is_exclusive = False

    def could_hold(self, statements: Statements) -> bool:
        threads, memory = self._size_for(statements)
        has_memory = not memory or statements.memory <= memory
        return not threads or (statements.threads <= threads and has_memory and statements.gpus <= self.gpus)

    def has_room(self, statements: Statements) -> bool:
        """One that is too large runs alone."""
        threads, memory = self._size_for(statements)
        if self._is_exclusive or not threads or not self.could_hold(statements):
            return not self._threads
        has_memory = not (memory and statements.memory) or self._memory + statements.memory <= memory
        return has_memory and self._threads + statements.threads <= threads and statements.gpus <= len(self._free_gpus)

    @property
    def is_full(self) -> bool:
        return self._is_exclusive or 0 < self.threads <= self._threads

    @property
    def threads_in_use(self) -> int:
        return self._threads

    def reserve(self, statements: Statements) -> list[int]:
        """Returns the places of its GPUs among the allocation's."""
        self._is_exclusive = not self._size_for(statements)[0] or not self.could_hold(statements)
        self._threads += statements.threads
        self._memory += statements.memory
        gpus, self._free_gpus = self._free_gpus[: statements.gpus], self._free_gpus[statements.gpus :]
        return gpus

    def release(self, statements: Statements, gpus: list[int]) -> None:
        self._is_exclusive = False
        self._threads -= statements.threads
        self._memory -= statements.memory
        self._free_gpus = sorted([*self._free_gpus, *gpus])

    def share_of(self, statements: Statements, limit: int) -> float:
        """The memory that a statement may count on. One that has asked for none has its threads' part of `limit`."""
        threads = self._size_for(statements)[0] or statements.threads
        return float(statements.memory or limit * statements.threads / threads or "inf")

    def _size_for(self, statements: Statements) -> tuple[int, int]:
        """On this machine, each call's settings say how large the room is."""
        size: tuple[int, int] = statements.about.get("room") or (self.threads, self.memory)
        return size


def gpu_variables(variables: dict[bytes, bytes], count: int, places: list[int]) -> dict[bytes, bytes]:
    """Of an allocation with `count` GPUs, for a statement that has those at `places`."""
    lists = {name: variables[name].split(b",") for name in GPU_VARIABLES if variables.get(name)}
    lists = lists or {GPU_VARIABLES[0]: [b"%d" % number for number in range(count)]}
    # HIP counts within the devices that ROCR has left it.
    counted = {GPU_VARIABLES[2]} if GPU_VARIABLES[1] in lists else set()
    return {
        name: b",".join(b"%d" % n if name in counted else ids[place] for n, place in enumerate(places))
        for name, ids in lists.items()
    }


def count_gpus(variables: dict[bytes, bytes], asked: int | None) -> int:
    """What the scheduler says that it gave, or else what was asked for, if that is known."""
    lists = (variables.get(name, b"") for name in GPU_VARIABLES)
    counts = [len(ids.split(b",")) for ids in lists if ids not in (b"", b"NoDevFiles", b"-1")]
    return min(counts) if counts and asked != 0 else asked or 0
