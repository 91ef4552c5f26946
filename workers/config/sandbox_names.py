"""The names that mean something in the sandbox."""

import re

# What a pipe's node may be, without any program of the host.
FILTERS = frozenset(
    """awk base32 base64 basenc cat column cut egrep fgrep fold grep gunzip gzip head hmac jq markdown md5sum nl
    paste rev sed sha1sum sha256sum sha512sum sort tac tail tr uniq wc xxd yq zstd""".split()  # noqa: SIM905
)
# These work on the shell's own state, so they cannot be run from inside a function.
SHELL_WORDS = frozenset(
    """alias break builtin caller cd command continue declare echo eval exec exit export getopts let local
    mapfile popd printf pushd read readarray readonly return set shift shopt source test trap true type typeset
    unalias unset wait""".split()  # noqa: SIM905
)
OWN_COMMANDS = ("ask", "expand", "fifo", "pipe")
# A pipe or FIFO with one of these names does not hide the command.
RESERVED = frozenset(
    (
        *FILTERS,
        *SHELL_WORDS,
        *OWN_COMMANDS,
        "date",
        "false",
        "ls",
        "lsjson",
        "random",
        "sh",
        "uuidgen",
        "xargs",
    )
)


def is_plain(name: str) -> bool:
    """Whether the shell reads this as one word, with nothing to expand."""
    return bool(re.fullmatch(r"[^\W_][\w.:@+-]*", name))
