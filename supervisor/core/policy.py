"""The numbers behind the core's decisions. Times are in seconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    max_inflight: int = 1024
    max_queued: int = 1024
    max_queued_bytes: int = 512 << 20
    max_workers: int = 256
    max_approvals: int = 100  # that one caller may have waiting

    first_backoff: float = 0.25
    max_backoff: float = 5
    stable_after: float = 10
    max_failures: int = 5
    cool_down: float = 15

    # Silence is counted in beats, not by the clock, so a suspended machine wakes up with its workers.
    beat: float = 1
    ping_at: int = 3
    unresponsive_at: int = 5
    replace_at: int = 12

    retire_grace: float = 5
    owner_grace: float = 3  # how long calls wait for an owner to come back to the bus
    forget_after: float = 600
