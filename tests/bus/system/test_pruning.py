"""Files in the state folder have an end."""

import os
import time

import pytest

from support import wait_for
from support.crew import Crew


def test_files_that_nothing_writes_any_more_are_deleted(yard):
    def aged(days, *names):
        files = [yard.write(yard.state / name, "old") for name in names]
        for file in files:
            os.utime(file, (time.time() - days * 24 * 3600,) * 2)
        return files

    ended = aged(
        31, "logs/gone.log", "logs/gone.log.1", "server-lists/a.json", "catalogs/a.json", "visitors/a"
    )
    ended += aged(8, "originals/0123456789ab") + aged(2, "spool/a")
    ended += aged(0.1, "clock.json.0123456789ab.tmp", "oauth/a.record.0123456789ab.tmp")
    kept = aged(29, "logs/quiet.log") + aged(0, "originals/a.0123456789ab.tmp")
    kept += aged(400, "transcripts/a.jsonl", "oauth/a.record", "http-token", "notes.tmp", "logs/mine/a.log")
    yard.ok("stats")
    wait_for(lambda: not any(file.exists() for file in ended))
    assert all(file.exists() for file in kept)


@pytest.mark.parametrize("kind", ["plain", "pi"])
def test_a_deleted_session_leaves_no_file_in_the_state_folder(pi, kind):
    yard, crew = pi.yard, Crew(pi.yard)
    crew.ask(name := crew.hire(kind=kind), "hi")
    pattern = f"{crew.row(name)['id']}*"
    assert any(yard.state.glob(f"logs/{pattern}"))
    yard.ok("agent", "delete", name)
    yard.ok("down")
    assert list(yard.state.rglob(pattern)) == []
