"""The per-process bound on the memory of images that are being decoded."""

import ctypes
import math
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from keyblock.errors import Overloaded


@dataclass
class _SizeClass:
    """A FIFO queue of the decodes that need at most `max_image_bytes`, sharing `capacity_bytes`."""

    max_image_bytes: float
    capacity_bytes: int
    max_queue_length: float = math.inf
    used_bytes: int = 0
    queue: deque[object] = field(default_factory=deque)

    def has_capacity(self, byte_count: int) -> bool:
        """An image that exceeds `capacity_bytes` is decoded while no other of its class is."""
        return not self.used_bytes or self.used_bytes + byte_count <= self.capacity_bytes


class DecodeBudget:
    """Each size class has its own capacity, so that a thumbnail never waits for a large image."""

    def __init__(self) -> None:
        self._size_classes = (
            _SizeClass(max_image_bytes=16 << 20, capacity_bytes=128 << 20),
            _SizeClass(max_image_bytes=160 << 20, capacity_bytes=320 << 20),
            # A waiting request occupies a server thread, so this slow queue may take only a third of them.
            _SizeClass(max_image_bytes=math.inf, capacity_bytes=512 << 20, max_queue_length=16),
        )
        self._condition = threading.Condition()
        self._owner_thread_ids: list[int] = []

    def acquire(self, byte_count: int, thread_id: int) -> None:
        """Block until `byte_count` bytes are available. Raise `Overloaded` if the queue is full.

        A thread that already has a reservation, as when it iterates over two animations in step, does not
        wait: it could be waiting for itself.
        """
        size_class = self._get_size_class(byte_count)
        with self._condition:
            must_wait = size_class.queue or not size_class.has_capacity(byte_count)
            if must_wait and thread_id not in self._owner_thread_ids:
                self._wait_in_queue(size_class, byte_count)
            size_class.used_bytes += byte_count
            self._owner_thread_ids.append(thread_id)

    def release(self, byte_count: int, thread_id: int) -> None:
        if byte_count > self._size_classes[0].max_image_bytes:
            _trim_heap()
        size_class = self._get_size_class(byte_count)
        with self._condition:
            size_class.used_bytes -= byte_count
            self._owner_thread_ids.remove(thread_id)
            if size_class.queue:
                self._condition.notify_all()

    def _get_size_class(self, byte_count: int) -> _SizeClass:
        return next(c for c in self._size_classes if byte_count <= c.max_image_bytes)

    def _wait_in_queue(self, size_class: _SizeClass, byte_count: int) -> None:
        queue, entry = size_class.queue, object()
        if len(queue) >= size_class.max_queue_length:
            raise Overloaded(f"{len(queue)} large images are waiting to be decoded; retry the request")
        queue.append(entry)
        try:
            self._condition.wait_for(lambda: queue[0] is entry and size_class.has_capacity(byte_count))
        finally:
            queue.remove(entry)
            self._condition.notify_all()


def _trim_heap() -> None:
    """Return freed memory to the system. glibc would keep one image's worth in each thread's arena."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such function.
            ctypes.CDLL(None).malloc_trim(0)


_PROCESS_BUDGET = DecodeBudget()


class Reservation:
    """One file's share of a `DecodeBudget`, from the first `reserve` until `close`."""

    def __init__(self, budget: DecodeBudget = _PROCESS_BUDGET) -> None:
        self._budget = budget
        self._byte_count = 0
        self._thread_id = threading.get_ident()

    def reserve(self, byte_count: int) -> None:
        """Grow the reservation to at least `byte_count` bytes."""
        if byte_count > self._byte_count:
            # Releasing first prevents a deadlock between two reservations that both grow.
            self.close()
            self._budget.acquire(byte_count, self._thread_id)
            self._byte_count = byte_count

    def close(self) -> None:
        if self._byte_count:
            self._budget.release(self._byte_count, self._thread_id)
            self._byte_count = 0
