"""A confined session commits to a repository of its own, and we bring its branch over into the user's.

Git writes lock files beside refs, the index and HEAD. So whoever may commit in a repository may also move its
other branches, and in a plain checkout may add files there that name programs. The private one borrows the
user's objects, read-only, and is seen inside in the place of the user's. No unconfined git ever runs in it.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import Struct, field, structs

from ....bus import codec, errors
from ....bus.context import stamp
from ....bus.contracts.confinement import Policy
from ....bus.errors import Fault
from ....bus.system import paths, repositories
from ...runtime.child import find_program
from ...runtime.git import FETCH_ONLY, NO_HOOKS, Git
from ...runtime.sandbox import commands, guarded, toolchains
from ...runtime.sandbox.folders import Folder
from ...runtime.secrets import is_secret_name, secrets_in
from ..store import SessionRecord

NOT_EXCHANGED = "Its commits could not be brought out of its sandbox, where they are kept."
_BORROWED_AT = "/run/pipeyard-repository"
_BORROWED = ("objects", "hooks", "lfs/objects")
_INERT = NO_HOOKS | {"fetch.fsckObjects": "true"}
# What holds a key, needs one, or describes the user's repository and not the private one.
_LEFT_OUT = re.compile(
    r"(credential|http|url|include|includeif|sendemail|maintenance)\..*|.*\.gpgsign"
    r"|core\.(fsmonitor|worktree|bare|splitindex|sshcommand|askpass)|extensions\.(refstorage|worktreeconfig)"
)
_ADDED = "[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
# Where nothing can be mounted, this is first on PATH.
_WRAPPER = """#!/bin/sh
found() {{
  folder=.
  while case $1 in -C) folder=$(cd "$folder" && cd "$2" && pwd) ;; -c) ;; *) false ;; esac; do shift 2; done
  case $1 in init | clone) return 1 ;; esac
  cd -P "$folder" || return
  until [ -e .git ] || [ "$PWD" = {root} ] || [ "$PWD" = / ]; do cd ..; done
  [ "$PWD" = {root} ]
}}
[ -z "$GIT_DIR" ] && (found "$@") && export GIT_DIR={own} GIT_WORK_TREE={root}
exec {git} "$@"
"""


class _State(Struct):
    root: str  # of the checkout
    common: str  # the user's git folder
    records: str  # the checkout's own part of that, relative to it
    branch: str = ""  # the ref that is checked out, or HEAD
    tip: str = ""  # on which both repositories last agreed
    seen: str = ""  # a digest of the user's refs and config
    offered: list[str] = field(default_factory=list[str])  # the private branch and HEAD, as last brought out
    read: list[str] = field(default_factory=list[str])
    hidden: list[str] = field(default_factory=list[str])
    unseen: list[str] = field(default_factory=list[str])  # what the configs hide, which git must pass over


class Repository:
    def __init__(self, private: str, policy: Callable[[], Policy] = Policy) -> None:
        """Its commits may change only what `policy` lets it write."""
        self._policy = policy
        self._private, self._own = private, Folder(f"{private}/git")
        self._file = f"{private}/repository.json"

    def _state(self) -> _State | None:
        """None if the session began in no repository. One that has appeared since may be its own work."""
        with suppress(FileNotFoundError), open(self._file, "rb") as file:
            return codec.decode(file.read(), _State)
        return None

    def checkout(self, session: SessionRecord) -> str | None:
        return (state := self._state()) and (session.worktree.root if session.worktree else state.root)

    def give_up(self) -> None:
        """Before it is deleted, so that a half of it is never taken for news."""
        with suppress(OSError):
            os.unlink(self._file)

    def progress(self) -> tuple[str, bytes] | None:
        """The commit of its HEAD, unless it is in the middle of a rebase; and its index. None once it is given up."""
        if not (state := self._state()):
            return None
        is_rebasing = any(self._own.read(_in(state, f"rebase-{kind}/onto")) for kind in ("merge", "apply"))
        return "" if is_rebasing else self._tips(state)[1], self._own.read(_in(state, "index"))

    def has_unshared(self) -> bool:
        return bool(state := self._state()) and state.offered != self._tips(state)

    def telling_files(self) -> tuple[list[str], list[str]]:
        """Those of the private repository, and those of the user's, without a change in which there is no news."""
        if not (state := self._state()):
            return [], []
        checked_out = os.fsdecode(self._own.read(_in(state, "HEAD"))).strip().removeprefix("ref: ")
        names = {"packed-refs", _in(state, "HEAD"), _in(state, state.branch), checked_out}
        return [f"{self._own.path}/{name}" for name in names], _users_files(state)

    def sources(self) -> list[str]:
        """What `added_to` depends on."""
        if not (state := self._state()):
            return [self._file]
        records = (f"{folder}/{state.records}" for folder in (state.common, self._own.path))
        return [self._file, state.common, f"{state.common}/lfs", *records]

    def added_to(self, policy: Policy, env: dict[str, str]) -> tuple[Policy, dict[str, str]]:
        if not (state := self._state()):
            return policy, env
        env = env | {"GIT_CONFIG_GLOBAL": f"{self._private}/view/config"}
        read = [state.root, self._own.path, f"{self._private}/view", *state.read]
        borrowed = [name for name in _BORROWED if os.path.isdir(f"{state.common}/{name}")]
        modules = os.path.normpath(f"{state.common}/{state.records}/modules")
        replaced = list(policy.replaced)
        if commands.can_mount(policy.tool):
            replaced += [(f"{_BORROWED_AT}/{name}", f"{state.common}/{name}") for name in borrowed]
            replaced += [(state.common, self._own.path)]
            if os.path.isdir(modules):
                self._own.make(os.path.relpath(modules, state.common))
                replaced += [(modules, modules)]
        else:
            read += [*(f"{state.common}/{name}" for name in borrowed), modules]
            env["PATH"] = f"{self._private}/view/bin{os.pathsep}{env['PATH']}"
        policy = structs.replace(
            policy,
            read=(*policy.read, *read),
            write=(*policy.write, *[self._own.path] * bool(policy.workspace)),
            hidden=(*policy.hidden, *state.hidden, *[state.common] * (not commands.can_mount(policy.tool))),
            replaced=tuple(replaced),
        )
        return policy, env

    async def make(self, session: SessionRecord, env: Mapping[str, str]) -> None:
        """Raises Fault."""
        if not (root := repositories.checkout_around(session.folder)):
            return
        git, home = users_git(root, env), os.path.realpath(env.get("HOME", "/"))
        found = await git.ask("rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir")
        if found and not repositories.is_within(home, root):  # a repository of dotfiles is no project's
            common, records = map(os.path.realpath, found.split("\n"))
            try:
                paths.private(self._own.path)
                state = _State(root, common, os.path.relpath(records, common))
                await self._take_in(git, state, session, follow=True)
            except OSError as error:
                raise Fault(errors.STORE_FAILED, f"Cannot make the sandbox's repository: {error}.") from None

    async def exchange(
        self, session: SessionRecord, env: Mapping[str, str], hidden: list[str] | None = None
    ) -> list[str]:
        """Gives notices. While neither side has changed, nor what is hidden, this runs nothing."""
        if not (state := self._state()):
            return []
        unseen = state.unseen if hidden is None else _below(state.root, hidden)
        if unseen == state.unseen and self._is_settled(state, session):
            return []
        try:
            git = users_git(state.common, env, session.worktree.root if session.worktree else state.root)
            async with git.locked():
                return await self._exchange(git, session, unseen)
        except (Fault, OSError) as error:
            return [f"{NOT_EXCHANGED} {error}"]

    def _is_settled(self, state: _State, session: SessionRecord) -> bool:
        is_moved = session.worktree and session.worktree.root != state.root
        return not is_moved and state.offered == self._tips(state) and state.seen == _digest(state)

    async def _exchange(self, git: Git, session: SessionRecord, unseen: list[str]) -> list[str]:
        if not (state := self._state()):  # its session was deleted while we waited
            return []
        if session.worktree and (records := repositories.records_of(session.worktree.root)):
            state.root, state.records = session.worktree.root, os.path.relpath(records, state.common)
        # The git folder is named, so that nothing in the checkout can lead elsewhere.
        variables = {"GIT_DIR": f"{state.common}/{state.records}", "GIT_WORK_TREE": state.root}
        is_there = os.path.isdir(state.root) and os.path.isdir(variables["GIT_DIR"])
        git = git.with_variables(**variables) if is_there else git
        tips, notices = self._tips(state), list[str]()
        if tips != state.offered and session.sandbox == "workspace":
            notices = await self._bring_out(git, state, session, tips, is_there)
        state.offered = tips
        if is_there:
            follow = unseen != state.unseen and tips == [state.tip, state.tip]
            state.unseen = unseen
            await self._take_in(git, state, session, follow=follow)
        self._save(state)
        return notices

    def _tips(self, state: _State) -> list[str]:
        """The commits of its branch and of its HEAD."""
        tip = self._commit_of(state, state.branch)
        is_on_it = self._own.read(_in(state, "HEAD")) == os.fsencode(f"ref: {state.branch}\n")
        return [tip, tip if is_on_it else self._commit_of(state, "HEAD")]

    def _commit_of(self, state: _State, ref: str) -> str:
        text = os.fsdecode(self._own.read(_in(state, ref))).strip()
        if ref == "HEAD" and re.fullmatch(r"ref: refs/heads/(?!.*\.\.)[^\0]+", text):
            return self._commit_of(state, text.removeprefix("ref: "))
        text = text or self._packed().get(ref, "")
        return text if re.fullmatch(r"[0-9a-f]{40,64}", text) else ""

    def _packed(self) -> dict[str, str]:
        lines = re.findall(r"(?m)^([0-9a-f]+) (refs/.+)$", os.fsdecode(self._own.read("packed-refs")))
        return {ref: commit for commit, ref in lines}

    async def _bring_out(
        self, git: Git, state: _State, session: SessionRecord, tips: list[str], is_there: bool
    ) -> list[str]:
        tip, head = tips
        kept = f"refs/pipeyard/{re.sub(r'[^A-Za-z0-9_-]', '-', session.title)}-{session.id[-6:]}"
        if wanted := sorted({tip, head} - {"", state.tip}):
            fetching = git.with_settings({"protocol.file.allow": "always", "protocol.version": "2"})
            await fetching.run(
                *FETCH_ONLY, f"--upload-pack={self._upload_pack(state, git.env)}", self._own.path, *wanted
            )
            self._copy_large_files(state)
        problem, now = "", await git.commit_of(state.branch) or ""
        if tip and tip != state.tip and tip != now:
            problem = f"{_short(state.branch)} was moved outside meanwhile" if now != state.tip else ""
            problem = problem or await self._land(git, state, tip, session, is_there)
        if tip and not problem:
            state.tip = tip
        if not problem and head not in ("", tip):
            problem, tip = f"they are not on {_short(state.branch)}", head
            if await git.ask(
                "for-each-ref", "--count=1", "--contains", head, "refs/heads", "refs/remotes", "refs/tags"
            ):
                return []
        if not problem:
            return []
        await git.run("update-ref", "--create-reflog", kept, tip)
        return [
            f"Its commits are kept apart, as {problem}. Read them with `git log -p {kept}`, and merge them if you want."
        ]

    async def _land(self, git: Git, state: _State, tip: str, session: SessionRecord, is_there: bool) -> str:
        """Move the branch, or say why not."""
        before = state.tip or await git.empty_tree()
        words = await git.names("diff-tree", "-r", "--no-renames", "--ignore-submodules=none", before, tip)
        policy = self._policy()
        closed = [
            path for path in (*policy.read, *policy.hidden) if path.startswith(policy.workspace + os.sep)
        ]
        for change, name in zip(words[::2], words[1::2], strict=True):
            if change.split()[1] == "160000" or guarded.is_guarded(name):
                return f"they change {name}, which programs outside the sandbox would obey"
            path = f"{state.root}/{name}"
            is_open = policy.workspace and repositories.is_within(path, policy.workspace)
            if not is_open or any(repositories.is_within(path, folder) for folder in closed):
                return f"they change {name}, which it may not write"
        if is_there and await _branch_of(git) == state.branch:
            merged = await git.attempt("read-tree", "-i", "-m", before, tip)  # keeps what the user has staged
            if merged.status:
                return f"git could not update the index ({merged.complaint})"
        await git.run(
            "update-ref", "-m", f"pipeyard: from the sandbox of {session.title}", state.branch, tip, state.tip
        )
        return ""

    def _upload_pack(self, state: _State, env: Mapping[str, str]) -> str:
        """The side of a fetch that reads the private repository is confined too."""
        tool, git = commands.find_tool(env), find_program("git", "/", env) or "git"
        objects = f"{state.common}/objects"
        policy = Policy(
            read=(self._own.path, objects, *state.read, *toolchains.on_path(env, [git], state.root)[0]),
            replaced=((f"{_BORROWED_AT}/objects", objects),),
            tool=tool,
        )
        argv = ["/usr/bin/env", "-i", "GIT_PROTOCOL=version=2", git, "upload-pack"]
        return shlex.join(commands.confined(argv, "/", env, policy))

    def _copy_large_files(self, state: _State) -> None:
        for name in _files(self._own.path, "lfs/objects"):
            digest = os.path.basename(name)
            target = f"{state.common}/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"
            if re.fullmatch(r"[0-9a-f]{64}", digest) and not os.path.exists(target):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                with self._own.open(name) as source, open(draft := f"{target}.tmp", "w+b") as copy:
                    shutil.copyfileobj(source, copy)
                    copy.seek(0)
                    is_whole = hashlib.file_digest(copy, "sha256").hexdigest() == digest
                os.replace(draft, target) if is_whole else os.unlink(draft)

    async def _take_in(self, git: Git, state: _State, session: SessionRecord, *, follow: bool) -> None:
        """The user's refs and config. With `follow`, or if the user has moved them, the branch and the index too."""
        state.seen, own = _digest(state), self._own
        listed = (await git.run("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)")).split("\n")[:-1]
        refs = {ref: commit for ref, _, commit in (line[1:].rpartition(" ") for line in listed)}
        checked_out = [line[1:].partition(" ")[0] for line in listed if line.startswith("*")]
        branch = checked_out[0] if checked_out else await _branch_of(git)
        tip = refs.get(branch) or await git.commit_of("HEAD") or ""
        refs = self._packed() | {ref: commit for ref, commit in refs.items() if ref != "refs/stash"}
        if follow or (branch, tip) != (state.branch, state.tip) or not own.read(_in(state, "HEAD")):
            state.branch, state.tip = branch, tip
            own.write(_in(state, "HEAD"), os.fsencode(f"ref: {branch}\n"))
            own.write(_in(state, branch), f"{tip}\n".encode()) if tip else own.remove(branch)
            for index in Path(state.common, state.records).glob("*index*"):
                if index.name == "index" or index.name.startswith("sharedindex."):
                    own.write(_in(state, index.name), index.read_bytes())
            await self._skip_unseen(git, state)
            state.offered = [tip, tip]
        elif state.offered[0] and branch != "HEAD":
            refs[branch] = state.offered[0]
        own.write("packed-refs", os.fsencode("".join(f"{refs[ref]} {ref}\n" for ref in sorted(refs))))
        await self._configure(git, state)
        self._lay_out(git.env, state)
        # `git add -A` fails on a hidden file, and a commit with the user's own settings would be kept apart.
        settings = _below(state.root, guarded.present(state.root)) if session.sandbox == "workspace" else []
        patterns = "".join(
            "\n/" + re.sub(r"([\\*?[ ])", r"\\\1", name) for name in (*state.unseen, *settings)
        )
        users = Path(state.common, "info/exclude")
        own.write(
            "info/exclude", (users.read_bytes() if users.exists() else b"") + os.fsencode(f"{patterns}\n")
        )
        self._save(state)

    async def _skip_unseen(self, git: Git, state: _State) -> None:
        """Mark hidden files in a copy of the user's index, or git would take them for deleted."""
        git = git.at(state.root).with_variables(GIT_LITERAL_PATHSPECS="1")
        if state.unseen and (names := await git.names("ls-files", "--", *state.unseen)):
            index = Path(shutil.copy2(f"{state.common}/{state.records}/index", f"{self._private}/index"))
            aside = git.with_variables(GIT_INDEX_FILE=str(index))
            await aside.on_files(("update-index", "--no-split-index", "--skip-worktree"), names)
            self._own.write(_in(state, "index"), index.read_bytes())

    async def _configure(self, git: Git, state: _State) -> None:
        words = await replace(git, settings={}).names("config", "--list", "--show-scope")
        texts, home = {"global": "", "local": _ADDED}, git.env.get("HOME", "/")
        usual = git.env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        named = {"core.excludesfile": f"{usual}/git/ignore", "core.attributesfile": f"{usual}/git/attributes"}
        included: list[str] = []
        for scope, setting in zip(words[::2], words[1::2], strict=True):
            name, has_value, value = setting.partition("\n")
            value = re.sub(r"(?<=://)[^/@]*@", "", value) if has_value else "true"
            if name in (*named, "core.hookspath"):
                named[name] = os.path.normpath(
                    os.path.join(state.root, re.sub("^~(?=/)", lambda _: home, value))
                )
            if scope == "local" and re.fullmatch(r"include(if\..+)?\.path", name):
                included.append(os.path.normpath(os.path.join(state.common, value)))
            is_secret = is_secret_name(name.rpartition(".")[2]) or secrets_in(value)
            if scope in ("global", "local", "worktree") and not (_LEFT_OUT.fullmatch(name) or is_secret):
                texts["global" if scope == "global" else "local"] += _as_config(name, value)
        defaults = "".join(_as_config(name, path) for name, path in named.items() if name != "core.hookspath")
        Folder(self._private).write("view/config", os.fsencode(defaults + texts["global"]))
        self._own.write("config", os.fsencode(texts["local"]))
        state.read = [path for path in named.values() if not repositories.is_within(state.root, path)]
        in_checkout = (path for path in included if repositories.is_within(path, state.root))
        state.read += [path for path in in_checkout if not repositories.is_within(path, state.common)]

    def _lay_out(self, env: Mapping[str, str], state: _State) -> None:
        own, can_mount = self._own, commands.can_mount(commands.find_tool(env))
        users = _BORROWED_AT if can_mount else state.common
        own.make("refs/heads")
        own.write("objects/info/alternates", os.fsencode(f"{users}/objects\n"))
        own.link("hooks", f"{users}/hooks")
        for name in ("shallow", "info/attributes", _in(state, "info/sparse-checkout")):
            with suppress(FileNotFoundError):
                own.write(name, Path(state.common, name).read_bytes())
        state.read = [*filter(os.path.isabs, state.read), *repositories.alternates_of(state.common)]
        state.hidden = [
            other
            for other in repositories.worktrees_of(state.common)
            if other != state.root and repositories.is_within(other, state.root)
        ]
        if state.records != ".":
            own.write("HEAD", b"ref: refs/heads/none\n")
            own.write(_in(state, "commondir"), b"../..\n")
            own.write(_in(state, "gitdir"), os.fsencode(f"{state.root}/.git\n"))
        if not can_mount:
            places = {
                "root": state.root,
                "own": f"{own.path}/{state.records}",
                "git": find_program("git", "/", env),
            }
            script = _WRAPPER.format_map({name: shlex.quote(path or "") for name, path in places.items()})
            Folder(self._private).write("view/bin/git", os.fsencode(script))
            os.chmod(f"{self._private}/view/bin/git", 0o700)

    def _save(self, state: _State) -> None:
        paths.write_atomically(self._file, codec.dumps(state))


def users_git(folder: str, env: Mapping[str, str], root: str = "") -> Git:
    return Git(folder, {**env, "PATH": commands.path_outside(env, [root or folder])}, settings=_INERT)


async def wary(git: Git, session: SessionRecord) -> Git:
    """The git for a checkout that this session may have written. Hooks and filters may run what lies there."""
    return git if session.sandbox == "off" else await inert(git, session.root)


async def inert(git: Git, root: str) -> Git:
    """It runs no hook, no filter but that of LFS, and no program from this checkout."""
    git = users_git(git.folder, git.env, root)
    listed = await git.attempt(
        "config", "-z", "--get-regexp", r"^filter\..+\.(clean|smudge|process|required)$"
    )
    names = [setting.partition("\n")[0] for setting in listed.output.split("\0")[:-1]]
    off = {name: "false" * name.endswith("required") for name in names if not name.startswith("filter.lfs.")}
    return git.with_settings(off)


async def _branch_of(git: Git) -> str:
    return await git.ask("symbolic-ref", "-q", "HEAD") or "HEAD"


def _below(root: str, found: Iterable[str]) -> list[str]:
    return [os.path.relpath(path, root) for path in found if path.startswith(root + os.sep)]


def _short(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


def _in(state: _State, name: str) -> str:
    """Where git keeps this for the checkout."""
    return name if name.startswith("refs/") else os.path.normpath(f"{state.records}/{name}")


def _users_files(state: _State) -> list[str]:
    """Git changes a ref by renaming a file, which shows on its folder."""
    folders = [folder for name in ("refs", "reftable") for folder, _, _ in os.walk(f"{state.common}/{name}")]
    files = ("packed-refs", "config", "info/exclude", "worktrees", _in(state, "HEAD"), _in(state, "reftable"))
    return [*folders, *(f"{state.common}/{name}" for name in files)]


def _digest(state: _State) -> str:
    return hashlib.sha256(repr([stamp(path) for path in _users_files(state)]).encode()).hexdigest()


def _files(root: str, below: str) -> Iterator[str]:
    if os.path.realpath(top := f"{root}/{below}") == top:
        for folder, _, names in os.walk(top):
            yield from (os.path.relpath(f"{folder}/{name}", root) for name in names)


def _as_config(name: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, _, rest = name.partition(".")
    subsection, has_one, key = rest.rpartition(".")
    return f"[{section}{f' {quoted(subsection)}' if has_one else ''}]\n\t{key} = {quoted(value)}\n"
