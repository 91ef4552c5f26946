"""A script: shuts itself off from abstract sockets and from signalling others, and then becomes its arguments.

An abstract socket has no file to hide, and bubblewrap shuts those out only with the whole network.
Landlock does it since Linux 6.12. With no rule on files, it lets sandboxes nest.
"""

import ctypes
import os
import sys

_CREATE_RULESET, _RESTRICT_SELF, _NO_NEW_PRIVILEGES = 444, 446, 38
_SIGPIPE, _SIGXFSZ = 13, 25  # the module `signal` is slow to import
_FIRST_WITH_SCOPES = 6
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_LIBC = ctypes.CDLL(None, use_errno=True)


def is_possible() -> bool:
    return _LIBC.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1) >= _FIRST_WITH_SCOPES


def main() -> None:
    if is_possible():
        rules = (ctypes.c_uint64 * 3)(0, 0, _ABSTRACT_SOCKETS_AND_SIGNALS)
        ruleset = _LIBC.syscall(_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
        switch = map(ctypes.c_ulong, (1, 0, 0, 0))
        if _LIBC.prctl(_NO_NEW_PRIVILEGES, *switch) or _LIBC.syscall(_RESTRICT_SELF, ruleset, 0):
            sys.exit(f"Landlock failed: {os.strerror(ctypes.get_errno())}.")
    for ignored_by_python in (_SIGPIPE, _SIGXFSZ):
        _LIBC.signal(ignored_by_python, None)
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
