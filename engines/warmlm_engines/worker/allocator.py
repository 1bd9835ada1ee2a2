"""Giving freed memory back to the system."""

import ctypes


def return_freed_memory() -> None:
    """glibc keeps it for reuse, unless asked. Other allocators have no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
