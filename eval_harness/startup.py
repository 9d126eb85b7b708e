"""For the processes that are ours alone: the command and its workers. A program that imports us is left as it is."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt


def tune_process() -> None:
    _collect_less_garbage()
    _keep_freed_memory()


def _collect_less_garbage() -> None:
    """Importing torch and transformers makes a great many objects that live until the end.

    Python would search them for cycles many times on the way, and once more at exit.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and the next step then pays for a page fault on each page."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)
