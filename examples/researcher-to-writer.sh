#!/bin/sh
# A researcher Pi hands a long answer to a writer Pi, which expands a part of the original.
# Usage: sh researcher-to-writer.sh QUESTION
set -eu

researcher=$(pipeyard pi create)
writer=$(pipeyard pi create)
pipeyard pi send "$researcher" "$1" --wait >/dev/null

hand_over() {
  pipeyard handoff --from "$researcher" --to "$writer" --deliver --no-input --request-id "findings-$researcher"
}
receipt=$(hand_over)
hand_over >/dev/null # as after a lost reply: the receipt is replayed, and the writer gets nothing more
echo "$receipt"

ref=$(echo "$receipt" | sed 's/.*"ref":"\([0-9a-f]*\)".*/\1/')
pipeyard pi send "$writer" "call bash {\"command\": \"pipeyard expand $ref --lines 20-22\"}" --mode queue --wait
