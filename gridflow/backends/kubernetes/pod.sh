# The first process of a gridflow pod. It is POSIX sh, since not every image has bash.
#
#   sh pod.sh SCRATCH REPORT TOKEN SECONDS PIPEFAIL
#
# Beside this file lie "variables", "descendants.sh", one statement for each index, and perhaps "warning.sh" with its
# seconds in "warning". REPORT becomes the container's termination message. This script exits 0 only if the statement
# did, and nothing warned it or told it to stop. Its variables have a prefix, since the statement would see them in the
# place of the image's own.
gridflow_files=${0%/*} gridflow_scratch=$1 gridflow_report=$2 gridflow_token=$3
gridflow_limit=$4 gridflow_pipefail=$5
. "$gridflow_files/descendants.sh"

note() { echo "$*" >>"$gridflow_report"; }

# A pod has one log. Each piece of stderr goes into it between two marks that terminals do not show, in a write
# small enough (PIPE_BUF) that stdout cannot land inside it.
relay() {
    trap '' TERM
    export LC_ALL=C
    while printf '\033]gridflow-%s;2\007' "$gridflow_token" >"$gridflow_scratch/piece"; do
        gridflow_counts=$(dd bs=4000 count=1 2>&1 >>"$gridflow_scratch/piece") || break
        case $gridflow_counts in 0+0*) return ;; esac
        printf '\033]gridflow-%s;1\007' "$gridflow_token" >>"$gridflow_scratch/piece"
        dd if="$gridflow_scratch/piece" bs=4096 2>/dev/null
    done
    # The scratch disk is full. Unmarked stderr is better than none.
    exec cat
}

# GNU time knows only the largest process, and the pod's limit is on the sum, as of the two sides of a pipe.
sample_memory() {
    gridflow_known=" $gridflow_statement " gridflow_spared='' gridflow_most=0 gridflow_pause=0.2
    while { sleep "$gridflow_pause" || sleep 1; } && gridflow_find; do
        gridflow_sum=0 gridflow_pause=1
        for gridflow_one in $gridflow_found; do
            while read -r gridflow_name gridflow_size _; do
                [ "$gridflow_name" != VmHWM: ] || gridflow_sum=$((gridflow_sum + gridflow_size))
            done <"/proc/${gridflow_one%%:*}/status"
        done
        [ "$gridflow_sum" -le "$gridflow_most" ] || echo "$((gridflow_most = gridflow_sum))" >>"$gridflow_scratch/sums"
    done
}

# Exits once all the statement's processes have closed stderr, or after 5 seconds. The container's end kills the rest.
finish() {
    trap '' ALRM
    note end "$(date +%s.%N)"
    note rss "$(cat "$gridflow_scratch/rss" "$gridflow_scratch/sums" 2>/dev/null | sort -n | tail -n 1)"
    { sleep 5; kill -KILL "$gridflow_relay"; } >/dev/null 2>&1 &
    wait "$gridflow_relay" 2>/dev/null
    exit "$1"
}

stop() {
    trap '' ALRM TERM
    note ending "$1"
    gridflow_spared=$gridflow_relay gridflow_until=$(($(date +%s) + 20))
    gridflow_find
    # In a container this shell is process 1, and -1 is all the others. Anywhere else it is this shell's own group.
    kill -TERM "-$$" 2>/dev/null
    # A program that is saving may have its stderr in a file, so the relay's end does not show that it has ended.
    while gridflow_find && [ "$(date +%s)" -lt "$gridflow_until" ]; do sleep 1; done
    finish 143
}

# The statement's shell may have gone while a program that was warned is still saving.
await_warned() {
    gridflow_pids=$(sed -n 's/^warned .*pids=//p' "$gridflow_report" | tr , ' ')
    for gridflow_one in $gridflow_pids; do
        while grep -qs '^State:.[^Z]' "/proc/$gridflow_one/status"; do sleep 1; done
    done
    [ "$gridflow_pids" ]
}

if [ ! -f "$gridflow_files/$JOB_COMPLETION_INDEX" ]; then
    note ending cancelled
    exit 1
fi

gridflow_shell=$(command -v bash || command -v sh)
if "$gridflow_shell" -c 'set -o pipefail' 2>/dev/null; then
    set -- "$gridflow_shell" -eu "$gridflow_pipefail" pipefail
else
    [ "$gridflow_pipefail" = +o ] ||
        echo "gridflow: the image's sh has no pipefail: a failure inside a pipe goes unseen" >&2
    set -- "$gridflow_shell" -eu
fi
set -- "$@" "$gridflow_files/$JOB_COMPLETION_INDEX"
case $(/usr/bin/time --version 2>&1) in *GNU*) set -- /usr/bin/time -q -f %M -o "$gridflow_scratch/rss" "$@" ;; esac

mkdir -m 700 "$gridflow_scratch/tmp" && mkfifo "$gridflow_scratch/stderr" || exit
relay <"$gridflow_scratch/stderr" &
gridflow_relay=$!
note start "$(date +%s.%N)"
# The subshell keeps the user's variables apart from this script's.
(export TMPDIR="$gridflow_scratch/tmp" GRIDFLOW_ATTEMPT="$gridflow_token.$JOB_COMPLETION_INDEX" &&
    . "$gridflow_files/variables" && exec "$@") 2>"$gridflow_scratch/stderr" &
gridflow_statement=$!
sample_memory >/dev/null 2>&1 &
trap 'stop signal' TERM
trap 'stop timeout' ALRM
if [ "$gridflow_limit" -gt 0 ]; then
    { sleep "$gridflow_limit" && kill -ALRM $$; } >/dev/null 2>&1 &
fi
if [ -f "$gridflow_files/warning" ]; then
    gridflow_spared=$gridflow_relay sh "$gridflow_files/warning.sh" $$ "$gridflow_token.$JOB_COMPLETION_INDEX" \
        "$(cat "$gridflow_files/warning")" "$gridflow_report" >/dev/null 2>&1 &
fi

wait "$gridflow_statement"
gridflow_status=$?
if [ -f "$gridflow_files/warning" ] && await_warned; then
    note ending warned
    note status "$gridflow_status"
    # The Job counts a pod that exits 0 as complete, which is all that is known once the pod has been removed.
    gridflow_status=143
fi
trap '' ALRM TERM
times >"$gridflow_scratch/times"
{ read -r _; read -r gridflow_children; } <"$gridflow_scratch/times"
note cpu "$gridflow_children"
finish "$gridflow_status"
