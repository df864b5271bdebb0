"""Give idle threads and memory back to Linux. Elsewhere these do nothing."""

import ctypes
import mmap
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

_SOFT = 1  # omp_pause_soft
_FORKED = 0x40  # PF_FORKNOEXEC, among a process's flags


def dismiss_workers() -> None:
    """End the calling thread's OpenMP workers. It gets new ones when it next computes.

    Under GNU OpenMP, each thread that has computed keeps workers of its own. Once there are more of
    them than cores, idle or not, all sleep between operations where they would have spun, and a
    step takes a third longer.
    """
    if sys.platform == "linux" and torch.get_num_threads() > 1:
        with suppress(OSError, AttributeError):  # another OpenMP, or one from before 2019
            if not _came_through_fork():
                ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_SOFT)


def _came_through_fork() -> bool:
    """Such a thread's workers are gone, and it would wait on them for ever."""
    if threading.get_native_id() != os.getpid():
        return False
    return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED)


def discard(weight: Tensor) -> None:
    """Free its pages now, which destroys its values.

    A weight in a mapped file would stay in memory for as long as any other of that file lives.
    """
    if sys.platform == "linux" and weight.is_contiguous():
        start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
        pages = max(weight.data_ptr() + weight.nbytes - start, 0) // mmap.PAGESIZE
        size = ctypes.c_size_t(pages * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """The loop's thread has a heap of its own, and could not reuse what loading has freed."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)
