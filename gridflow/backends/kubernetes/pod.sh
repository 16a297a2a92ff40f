# The first process of a gridflow pod. It is POSIX sh, since not every image has bash.
#
#   sh pod.sh SCRATCH REPORT TOKEN SECONDS PIPEFAIL
#
# Beside this file lie "variables" and one statement for each index. REPORT becomes the container's termination
# message. This script exits 0 only if the statement did, and nothing told it to stop.
files=${0%/*} scratch=$1 report=$2 token=$3 limit=$4 pipefail=$5

note() { echo "$*" >>"$report"; }

# A pod has one log. Each piece of stderr goes into it between two marks that terminals do not show, in a write
# small enough (PIPE_BUF) that stdout cannot land inside it.
relay() {
    trap '' TERM
    export LC_ALL=C
    while printf '\033]gridflow-%s;2\007' "$token" >"$scratch/piece"; do
        counts=$(dd bs=4000 count=1 2>&1 >>"$scratch/piece") || break
        case $counts in 0+0*) return ;; esac
        printf '\033]gridflow-%s;1\007' "$token" >>"$scratch/piece"
        dd if="$scratch/piece" bs=4096 2>/dev/null
    done
    # The scratch disk is full. Unmarked stderr is better than none.
    exec cat
}

# Exits once all the statement's processes have closed stderr, or after $2 seconds. The container's end kills the rest.
finish() {
    trap '' ALRM
    note end "$(date +%s.%N)"
    note rss "$(cat "$scratch/rss" 2>/dev/null)"
    { sleep "$2"; kill -KILL "$relay"; } >/dev/null 2>&1 &
    wait "$relay" 2>/dev/null
    exit "$1"
}

stop() {
    trap '' TERM
    note ending "$1"
    # In a container this shell is process 1, and -1 is all the others. Anywhere else it is this shell's own group.
    kill -TERM "-$$" 2>/dev/null
    finish 143 20
}

if [ ! -f "$files/$JOB_COMPLETION_INDEX" ]; then
    note ending cancelled
    exit 1
fi

if shell=$(command -v bash) || shell=$(command -v sh); "$shell" -c 'set -o pipefail' 2>/dev/null; then
    set -- "$shell" -eu "$pipefail" pipefail
else
    [ "$pipefail" = +o ] || echo "gridflow: the image's sh has no pipefail: a failure inside a pipe goes unseen" >&2
    set -- "$shell" -eu
fi
set -- "$@" "$files/$JOB_COMPLETION_INDEX"
case $(/usr/bin/time --version 2>&1) in *GNU*) set -- /usr/bin/time -q -f %M -o "$scratch/rss" "$@" ;; esac

mkdir -m 700 "$scratch/tmp" && mkfifo "$scratch/stderr" || exit
relay <"$scratch/stderr" &
relay=$!
note start "$(date +%s.%N)"
# The subshell keeps the user's variables apart from this script's.
(export TMPDIR="$scratch/tmp" && . "$files/variables" && exec "$@") 2>"$scratch/stderr" &
statement=$!
trap 'stop signal' TERM
trap 'stop timeout' ALRM
if [ "$limit" -gt 0 ]; then
    { sleep "$limit" && kill -ALRM $$; } >/dev/null 2>&1 &
fi

wait "$statement"
status=$?
trap '' ALRM TERM
times >"$scratch/times"
{ read -r _; read -r children; } <"$scratch/times"
note cpu "$children"
finish "$status" 5
