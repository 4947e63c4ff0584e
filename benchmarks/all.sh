#!/usr/bin/env bash
# Times everything in docs/performance.md but preparation, on a GPU if there is one.
# usage: all.sh RUN SOURCE FILE TARGET FILE OTHER FILE [PEER]
#   RUN is a finished run on these three languages, the files are aligned, and PEER is training_round.py's --peer.
#   DECODED sets the lines of decoding.py, and SIZES those of commands.py.
set -euo pipefail
run=$1 source=$2 text=$3 target=$4 references=$5 other=$6 aligned=$7 peer=${8:-}
each() { echo "== $1"; python "$(dirname "$0")/$1" "${@:2}"; }
each training_round.py --peer "$peer"
each training_round.py --peer "$peer" --run "$run"
each supervised.py "$run"
each decoding.py "$run" "$text" --from "$source" --to "$target" --agree "$other" "$aligned" --memory \
    --lines "${DECODED:-1000}"
each e_step.py "$run" "$text" --from "$source" --to "$target"
each commands.py "$run" "$source=$text" "$target=$references" "$other=$aligned" --lines ${SIZES:-1 100000}
