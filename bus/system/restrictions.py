"""What a process has inherited that would hamper any work it starts, and that it cannot shed."""

import os
import resource
from contextlib import suppress
from functools import cache

Restrictions = dict[str, int]  # by name; the greater, the tighter

_NONE = 1 << 62
# The value below which a limit counts. Above it, any two shells may differ.
_LIMITS = {
    "RLIMIT_AS": _NONE,
    "RLIMIT_CPU": _NONE,
    "RLIMIT_DATA": _NONE,
    "RLIMIT_FSIZE": _NONE,
    "RLIMIT_NOFILE": 4096,
    "RLIMIT_NPROC": 700,
    "RLIMIT_STACK": 8_000_000,
}
_FLAGS = (b"NoNewPrivs", b"Seccomp_filters")  # which sandboxes set
_IN_EVERY_NETWORK = ("lo:", "tunl0:", "sit0:", "gre", "erspan0:", "ip_vti0:", "ip6")
_OF_THE_SYSTEM = ("/dev", "/proc", "/run", "/snap", "/sys", "/var")  # where mounts come and go


def of(pid: int) -> Restrictions:
    """What cannot be read counts as none. Only Linux tells more than the limits, or those of another process."""
    found: Restrictions = {}
    with suppress(OSError, AttributeError):
        found["nice"] = os.getpriority(os.PRIO_PROCESS, pid)
        for name, usual in _LIMITS.items():
            kind = getattr(resource, name)
            soft, hard = resource.getrlimit(kind) if pid == os.getpid() else resource.prlimit(pid, kind)
            most = hard if name == "RLIMIT_NOFILE" else soft  # the supervisor raises that one itself
            found[name] = 0 if most == resource.RLIM_INFINITY else usual - most
        found["barred processors"] = (os.cpu_count() or 0) - len(os.sched_getaffinity(pid))
        with open(f"/proc/{pid}/status", "rb") as status:
            fields = (line.partition(b":") for line in status if line.startswith(_FLAGS))
            found |= {name.decode(): int(value) for name, _, value in fields}
        spaces = [os.readlink(f"/proc/{each}/ns/{kind}") for kind in ("mnt", "net") for each in (pid, "self")]
        found |= _of_our_namespaces() if spaces[::2] == spaces[1::2] else _of_namespaces(pid)
    return {name: tightness for name, tightness in found.items() if tightness > 0}


@cache
def _of_our_namespaces() -> Restrictions:
    return _of_namespaces(os.getpid())


def _of_namespaces(pid: int) -> Restrictions:
    """The ways in which sandboxes cut off the network, protect a folder, and hide one."""
    with open(f"/proc/{pid}/net/dev") as devices:
        found = {
            "no network": int(all(line.lstrip().startswith(_IN_EVERY_NETWORK) for line in list(devices)[2:]))
        }
    with open(f"/proc/{pid}/mountinfo", errors="replace") as mounts:
        for _, _, _, _, path, options, *_, kind, _, of_the_disk in (
            line.rstrip().split(" ") for line in mounts
        ):
            if not path.startswith(_OF_THE_SYSTEM):
                found[f"read-only {path}"] = int(options.startswith("ro") and of_the_disk.startswith("rw"))
                found[f"hidden {path}"] = int(kind == "tmpfs")
    return found


def are_tighter(these: Restrictions, those: Restrictions) -> bool:
    """In some way, and looser in none. So it holds in one direction at most, and two callers never take turns."""
    return these != those and all(these.get(name, 0) >= tightness for name, tightness in those.items())
