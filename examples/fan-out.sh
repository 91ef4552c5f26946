#!/usr/bin/env bash
# Gives one task to three agents, each in a git worktree of its own, and has a fourth review their answers.
#
#   examples/fan-out.sh JOB TASK                 in the repository that they are to work on
#   KINDS='stand-in stand-in stand-in' REVIEWER=stand-in examples/fan-out.sh trial 'Fix the build'
#
# Every step has a request ID that begins with JOB. So if anything dies, run the same command again: what was
# done is not done twice, and the script goes on from where it was.
set -euo pipefail
(($# == 2)) || { echo "usage: $0 JOB TASK" >&2; exit 2; }
job=$1 task=$2
read -ra kinds <<<"${KINDS:-claude claude codex}"
review=${REVIEW:-Review this answer. Expand its reference if you need all of it.}
reviewer=$job-reviewer

# ask NAME STEP TEXT prints the answer. Pipeyard never repeats a turn that a crash interrupted (exit code 3),
# so we decide what follows: the agent, which remembers the conversation, is told to go on.
ask() {
  local text=$3 attempt status
  for attempt in 1 2 3; do
    status=0
    pipeyard agent send --wait --request-id "$1-$2-$attempt" -- "$1" "$text" || status=$?
    ((status == 3)) || return "$status"
    text="You were interrupted ($attempt). See how far you got, and finish."
  done
  return 3
}

names=() waits=()
for n in "${!kinds[@]}"; do
  name=$job-$((n + 1))
  pipeyard agent create "$name" --kind "${kinds[n]}" --worktree "$name" --request-id "$name-create" >/dev/null
  ask "$name" task "$task" >/dev/null &
  names+=("$name") waits+=($!)
done
pipeyard agent create "$reviewer" --kind "${REVIEWER:-claude}" --request-id "$reviewer-create" >/dev/null

answered=0
for n in "${!names[@]}"; do
  if wait "${waits[n]}"; then
    pipeyard handoff --from "${names[n]}" --to "$reviewer" --deliver --task "$review" --no-input \
      --request-id "${names[n]}-handoff" >/dev/null
    answered=$((answered + 1))
  else
    echo "${names[n]} did not finish, and is left out. See: pipeyard agent read ${names[n]}" >&2
  fi
done
((answered)) || exit 1

ask "$reviewer" verdict "Which of the $answered answers is best, and why?"
((answered == ${#names[@]}))
