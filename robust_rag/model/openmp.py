"""Keep torch's worker threads quick to wake.

Under GNU OpenMP, each thread that has computed keeps workers of its own. Once there are more of
them than cores, idle or not, all sleep between operations where they would have spun, and a step
takes a third longer. So a caller that has loaded or embedded gives up its own before the loop runs.
"""

import ctypes
import os
import sys
from contextlib import suppress

_SOFT = 1  # omp_pause_soft
_PROCESS = os.getpid()


def dismiss_workers() -> None:
    """The calling thread's. It gets new ones when it next computes."""
    if sys.platform == "linux" and os.getpid() == _PROCESS:  # a fork would wait on dead threads
        with suppress(OSError, AttributeError):  # another OpenMP, or one from before 2019
            ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_SOFT)
