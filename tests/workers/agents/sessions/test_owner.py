import pytest

from pipeyard.workers.config.grants import PERMISSIONS, SESSION_PERMISSIONS
from pipeyard.workers.config.owner_file import Http, OwnerFile, PiRuntime, machine_owner

T, F = {"read": True}, {"read": False}
NULL = {"read": None}
ALL = dict.fromkeys(SESSION_PERMISSIONS, True)

# The session's folder, the rules as (scope, values), and what they allow. "self" is the session.
GRANT_CASES = {
    "nothing by default": ("a", [], ""),
    "everything": ("a", [("a", ALL)], "read send command bash delete"),
    **{f"only {name}": ("a", [("a", {name: True})], name) for name in ("read", "send", "bash", "delete")},
    "inherited from above": ("a/b/c", [("a", T)], "read"),
    "not from below": ("a", [("a/b", T)], ""),
    "a name's prefix is no parent": ("ab", [("a", T)], ""),
    "nearest denial": ("a/b/c", [("a/b", F), ("a", T)], ""),
    "nearest allowance": ("a/b/c", [("a/b", T), ("a", F)], "read"),
    "each permission on its own": ("a/b", [("a", T), ("a/b", {"send": True})], "read send"),
    "later rule wins": ("a", [("a", T), ("a/", F)], ""),
    "later rule keeps what it omits": ("a", [("a", T), ("a", {"bash": True})], "read bash"),
    "null inherits": ("a/b", [("a", T), ("a/b", NULL)], "read"),
    "null undoes a denial": ("a/b", [("a", T), ("a/b", F), ("a/b", NULL)], "read"),
    "null undoes an allowance": ("a", [("a", T), ("a", NULL)], ""),
    "session denial beats folder": ("a", [("self", F), ("a", T)], ""),
    "session allowance beats folder": ("a", [("self", T), ("a", F)], "read"),
    "session null inherits": ("a", [("a", T), ("self", F), ("self", NULL)], "read"),
    "link out of a granted folder": ("a/out", [("a", T)], ""),
    "dots out of a granted folder": ("a/../ab", [("a", T)], ""),
    "link into a denied folder": ("into", [("", T), ("a/b", F)], ""),
    "denial written through a link": ("a/b/c", [("a", T), ("into", F)], ""),
    "folder that is gone": ("a/gone", [("a", T)], "read"),
    "folder that is no path": ("a/\0", [("a", T)], ""),
}


@pytest.mark.parametrize(("cwd", "rules", "expected"), GRANT_CASES.values(), ids=GRANT_CASES)
def test_grants(shelf, fails, cwd, rules, expected):
    base = shelf.home / "projects"
    (base / "a/b/c").mkdir(parents=True)
    (base / "ab").mkdir()
    (base / "a/out").symlink_to(base / "ab")
    (base / "into").symlink_to(base / "a/b")
    session = shelf.session(cwd=f"{base}/{cwd}")
    shelf.grant(
        *[
            ({"session_id": session.id} if scope == "self" else {"folder": f"{base}/{scope}"}) | values
            for scope, values in rules
        ]
    )
    for name in SESSION_PERMISSIONS:
        if name in expected.split():
            assert shelf.library.find(shelf.owner, session.id, name).path == str(session.path)
        else:
            with fails("NOT_FOUND_OR_DENIED"):
                shelf.library.find(shelf.owner, session.id, name)
    assert len(shelf.list()["sessions"]) == bool(expected)


def test_stop_needs_read(shelf, fails):
    session = shelf.session()
    shelf.grant({"folder": "/", "command": True})
    with fails("STOP_REQUIRES_READ"):
        shelf.library.find(shelf.owner, session.id, "command")


def test_denied_and_missing_look_the_same(shelf, fails):
    session = shelf.session()
    shelf.grant()
    with fails("NOT_FOUND_OR_DENIED") as denied:
        shelf.read(session)
    session.path.unlink()
    with fails("NOT_FOUND_OR_DENIED") as missing:
        shelf.read(session)
    assert str(denied.value) == str(missing.value)


def test_a_session_known_from_other_roots_stays_hidden(shelf, fails):
    session = shelf.session()
    shelf.read(session)
    for root in (shelf.home / "other", shelf.root.with_name("sess")):
        shelf.grant({"folder": "/"} | T, sessionRoots=[str(root)])
        with fails("NOT_FOUND_OR_DENIED"):
            shelf.read(session)


def test_swapping_a_folder_for_a_link_moves_denials_only(shelf):
    granted, denied, public = (shelf.home / name for name in ("granted", "denied", "public"))
    rules = [{"folder": str(granted)} | T, {"folder": str(denied)} | F, {"folder": str(public)} | T]
    file = OwnerFile(shelf.write_owner(grants=rules))
    granted.symlink_to(shelf.home)
    denied.symlink_to(public / "inner")
    grants = file.current().grants
    assert grants.in_folder(str(shelf.home)) == grants.in_folder(str(public / "inner")) == set()
    assert grants.in_folder(str(public)) == {"read"}


def test_only_grants_reload(shelf, fails):
    file = OwnerFile(shelf.write_owner(grants=[{"folder": "/a"} | T]))
    assert file.current().grants.in_folder("/a") == {"read"}
    shelf.write_owner(grants=[], attachmentDir=str(shelf.home / "state/ipc"))
    assert file.current().grants.in_folder("/a") == set()
    shelf.write_owner(principal="other")
    with fails("CONFIG_RESTART_REQUIRED"):
        file.current()
    shelf.owner_path.write_text('{"principal": ')
    with fails("INVALID_OWNER_CONFIG"):
        file.current()
    shelf.owner_path.unlink()
    with fails("INVALID_OWNER_CONFIG"):
        file.current()
    shelf.write_owner(grants=[{"folder": "/a", "send": True}])
    assert file.current().grants.in_folder("/a") == {"send"}


def test_a_file_as_an_editor_saves_it(shelf):
    shelf.write_owner(piRuntime={"tools": [], "inheritEnv": ["KEY"]}, http={"port": 80, "tokenFile": "/t"})
    text = "\ufeff// mine\r\n" + shelf.owner_path.read_text()[:-1] + ", /* end */\r\n}\r\n"
    shelf.owner_path.write_bytes(text.encode())
    settings = OwnerFile(str(shelf.owner_path)).settings
    assert (settings.pi_runtime, settings.http) == (PiRuntime((), ("KEY",)), Http(80, "/t"))
    assert settings.attachment_dir == str(shelf.home / "state/ipc")


@pytest.mark.parametrize(
    ("changes", "code", "named"),
    [
        ({"principal": ""}, "INVALID_OWNER_CONFIG", "principal"),
        ({"stateDir": "state"}, "INVALID_OWNER_CONFIG", "stateDir"),
        ({"sessionRoots": []}, "INVALID_OWNER_CONFIG", "sessionRoots"),
        ({"attachmentExitTimeoutMs": 49}, "INVALID_OWNER_CONFIG", "attachmentExitTimeoutMs"),
        ({"piArgs": ["--session=x"]}, "INVALID_OWNER_CONFIG", "--session"),
        ({"grants": [T]}, "INVALID_OWNER_CONFIG", "exactly one"),
        (
            {"grants": [{"folder": "/", "session_id": "ps_" + "0" * 32}]},
            "INVALID_OWNER_CONFIG",
            "exactly one",
        ),
        ({"grants": [{"folder": "/", "raed": False}]}, "INVALID_OWNER_CONFIG", "raed"),
        ({"grants": [{"folder": "/", "read": "false"}]}, "INVALID_OWNER_CONFIG", "grants[0].read"),
        (
            {"grants": [{"session_id": "ps_" + "0" * 32, "new_session": True}]},
            "INVALID_OWNER_CONFIG",
            "folders",
        ),
        ({"sessionRoots": ["/r", "/r/inner"]}, "OVERLAPPING_STORAGE", "/r/inner"),
        ({"sessionRoots": ["/r"], "stateDir": "/r/../r/state"}, "OVERLAPPING_STORAGE", "/r/state"),
        ({"folders": [{"id": "a"}]}, "INVALID_PROJECT_FOLDER", "path"),
        ({"folders": [{"id": "a", "path": "/no/such"}]}, "INVALID_PROJECT_FOLDER", "/no/such"),
        ({"folders": [{"id": "a", "path": "/"}] * 2}, "INVALID_PROJECT_FOLDER", "two folders"),
        ({"piRuntime": {"tools": "bash"}}, "INVALID_PI_RUNTIME", "piRuntime.tools"),
        ({"piRuntime": {"agentDir": "here"}}, "INVALID_PI_RUNTIME", "agentDir"),
        ({"http": {"port": 70000, "tokenFile": "/t"}}, "INVALID_HTTP_CONFIG", "http.port"),
    ],
)
def test_invalid_files_name_the_mistake(shelf, fails, changes, code, named):
    with fails(code) as caught:
        OwnerFile(shelf.write_owner(**changes))
    assert named in caught.value.message


@pytest.mark.parametrize(
    ("env", "root"),
    [
        ({}, "me/.pi/agent/sessions"),
        ({"PI_CODING_AGENT_DIR": "~/profile"}, "me/profile/sessions"),
        ({"PI_CODING_AGENT_DIR": "profile"}, "here/profile/sessions"),
        ({"PI_CODING_AGENT_DIR": "profile", "PI_CODING_AGENT_SESSION_DIR": "~/all"}, "me/all"),
    ],
)
def test_the_machine_owner_follows_the_callers_environment(shelf, env, root):
    owner = machine_owner({"HOME": f"{shelf.home}/me"} | env, f"{shelf.home}/here")
    assert owner.settings.session_roots == (f"{shelf.home}/{root}",)
    assert owner.grants.in_folder(None) == set(PERMISSIONS)
