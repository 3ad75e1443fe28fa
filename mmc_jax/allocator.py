"""Keeping freed memory in the process, so that each XLA program does not page-fault it in again.

With glibc's defaults, those faults take a fifth of the time on a CPU.
"""

import ctypes
import platform

# The parameters of mallopt(3).
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -2, -3, -4
MEGABYTE = 1 << 20


def retain_freed_memory(*, include_large_buffers: bool = False) -> None:
    """Buffers above 32 MB still return to the system, unless `include_large_buffers` is set."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
    mallopt(M_TOP_PAD, 64 * MEGABYTE)  # The size of a thread's heap, which is then never unmapped.
    mallopt(M_TRIM_THRESHOLD, 2000 * MEGABYTE)
    if include_large_buffers:
        mallopt(M_MMAP_MAX, 0)
