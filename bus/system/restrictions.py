"""What a process has inherited that would hamper any work it starts, and that it cannot shed."""

import os
import resource
from contextlib import suppress
from functools import lru_cache

# By name; the greater, the tighter. Limits that differ between any two shells, such as that of open files, are left out.
Restrictions = dict[str, int]

_LIMITS = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE")
_FLAGS = (b"NoNewPrivs", b"Seccomp_filters")  # which sandboxes set


def of(pid: int) -> Restrictions:
    """What cannot be read counts as none. Only Linux tells more than the limits, or those of another process."""
    found: Restrictions = {}
    with suppress(OSError, AttributeError):
        found["nice"] = max(0, os.getpriority(os.PRIO_PROCESS, pid))
        for name in _LIMITS:
            kind = getattr(resource, name)
            soft = (resource.getrlimit(kind) if pid == os.getpid() else resource.prlimit(pid, kind))[0]
            found[name] = 0 if soft == resource.RLIM_INFINITY else (1 << 63) - soft
        with open(f"/proc/{pid}/status", "rb") as status:
            fields = (line.partition(b":") for line in status if line.startswith(_FLAGS))
            found |= {name.decode(): int(value) for name, _, value in fields}
        mounts = os.readlink(f"/proc/{pid}/ns/mnt")
        found |= _read_only(os.getpid() if mounts == os.readlink("/proc/self/ns/mnt") else pid)
    return {name: tightness for name, tightness in found.items() if tightness}


@lru_cache(maxsize=1)
def _read_only(pid: int) -> Restrictions:
    """The mounts that cannot be written, though their disks could."""
    with open(f"/proc/{pid}/mountinfo", errors="replace") as file:
        mounts = [line.split() for line in file]
    return {f"read-only {m[4]}": 1 for m in mounts if m[5].startswith("ro") and m[-1].startswith("rw")}


def are_tighter(these: Restrictions, those: Restrictions) -> bool:
    """In some way, and looser in none. So it holds in one direction at most, and two callers never take turns."""
    return these != those and all(these.get(name, 0) >= tightness for name, tightness in those.items())
