"""Memory settings for bulksift's own processes. A program that imports bulksift keeps its settings."""

import ctypes
import gc

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune_process() -> None:
    """Raise the garbage collection thresholds and glibc's allocator thresholds for this process."""
    gc.set_threshold(50_000, 20, 100)  # parsing allocates many objects and almost no reference cycles

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        # By default glibc returns each large array's pages to the system, and faults them in again for the next.
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
