"""A stand-in for a coding agent. It speaks the Agent Client Protocol, and needs no model.

    python -m pipeyard.workers.servers.stand_in [--folder FOLDER] [--name NAME] [--read-only] [--quirk QUIRK]...

It answers "NAME got: PROMPT", with the directives taken out. They may stand anywhere in a prompt, and
run in order:

    [[sleep: SECONDS]]      wait
    [[wait: PATH]]          wait until that file exists
    [[hang]]                wait until the turn is stopped
    [[say: TEXT]]           send TEXT now; several of these stream
    [[think: TEXT]]         send a thought
    [[spend: TOKENS]]       report a request to a model that used this many
    [[history]]             say the conversation's earlier prompts, a line each
    [[run: COMMAND]]        run a shell command in the session's folder, and say its output
    [[ask: COMMAND]]        the same, if the client gives permission; else say "refused"
    [[insist: COMMAND]]     the same, but a refusal ends the turn as cancelled
    [[call: TOOL JSON]]     call a tool of a passed MCP server, and say its result
    [[expand]]              call pipe_expand on each "ref REF" in the prompt's handoff headings
    [[background: COMMAND]] end the turn while a command runs; then follow the rest, unprompted
    [[late: TEXT]]          send TEXT just after the turn has ended
    [[then]]                end the turn; the next prompt that has no directives goes on from here
    [[cut]]                 end the turn at max_tokens
    [[end: REASON]]         end the turn with any stop reason
    [[fail: TEXT]]          answer the prompt with an error
    [[limit: SECONDS]]      meet a usage limit that resets then
    [[crash]]               exit at once, with status 70

If a directive says anything, that takes the place of the usual answer. A tool call starts a new
message, and a turn's answer is its last message. Steering is said back as "steered: TEXT".
A prompt that begins with "/" is taken for a command, which it says that it ran.
Asked by Pipeyard to go on, it follows the directives of the last prompt that it has not yet begun.
It follows none in the task and the diff that a job quotes to a reviewer.

A file `.stand-in.toml` in the session's folder gives directives for prompts in plain words. Each [[reply]] has a
regular expression `when`, and the directives to `do` if it is the first that a prompt matches.

FOLDER holds each conversation, so that it can be resumed, and `prompts.jsonl`, which gets a line
{"conversation", "name", "cwd", "pid", "time", "timestamp", "text", "steering"} for every prompt before anything
is done for it. The default is $STAND_IN_FOLDER, or else pipeyard/stand-in in the user's state folder.

With --resume ID it is its own terminal: each line that is typed joins that conversation, until Ctrl-D.

While FOLDER holds `trouble.json`, every prompt fails as that says, such as {"cause": "overload"}. The causes are
usage_limit, overload, login and full_context. With "resets_at", in seconds since 1970, it passes then.

A turn reports a token for each word, and a running cost of 0.01 USD a turn. The permission modes are
`default`, and `allow`, which never asks. The models are `plain` and `fancy`. With --read-only, which
Pipeyard gives a session that is set to refuse, it runs no command.

Quirks copy the faults of real agents:

    load-only           it has no session/resume or session/close, and replays history on session/load
    no-resume           it cannot reopen a conversation at all
    no-steering         it cannot be steered
    no-servers          it passes over the MCP servers without a word
    no-login            it answers session/new and session/resume with "Authentication required"
    authenticates       it does so only until it is sent `authenticate`
    keeps-commands      a cancel leaves a command running
    deaf                it ignores a cancel
"""

import argparse
import os

from .agent import Agent

QUIRKS = (
    "load-only",
    "no-resume",
    "no-steering",
    "no-servers",
    "no-login",
    "authenticates",
    "keeps-commands",
    "deaf",
)


def main() -> None:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = os.environ.get("STAND_IN_FOLDER") or os.path.join(state, "pipeyard", "stand-in")
    parser = argparse.ArgumentParser(
        "stand_in", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--folder", default=folder)
    parser.add_argument("--name", default="stand-in")
    parser.add_argument("--quirk", action="append", default=[], choices=QUIRKS)
    parser.add_argument("--read-only", action="append_const", const="read-only", dest="quirk")
    parser.add_argument("--resume", metavar="ID")
    options = parser.parse_args()
    agent = Agent(os.path.abspath(options.folder), options.name, options.quirk)
    agent.converse(options.resume) if options.resume else agent.serve()


if __name__ == "__main__":
    main()
