# What gridflow asks of the machine that drives a run. Bash reads this from its standard input, after
# `gridflow=(COMMAND...)` and `claim=(ATTEMPT MARK...)`, and before `agent VERB FOLDER ARGUMENT...`.
# The rest of the input is the verb's data.
# An answer is a marker line, which sets it apart from what login scripts print, then NUL-terminated fields.

launch=.gridflow-launch

fail() { printf '%s\n' "$1" >&2; exit 1; }
answer() { printf '%s\0' "$@"; }
answer_with() { "$@" </dev/null | tr -d '\0' | head -c $((256 << 20)); printf '\0'; }
enter() { cd -- "$folder" || exit 1; }

say_why_gridflow_cannot_start() {
    local path=${gridflow[0]}
    if [[ $path == */* && -d $path ]]; then
        echo "$path is a folder: give the path of the gridflow command itself in the connection."
    elif [[ $path == */* && -e $path && ! -x $path ]]; then
        echo "$path is not executable: make it so with chmod +x."
    elif [[ $path == */* && ! -e $path ]]; then
        echo "$path was not found, or is in a folder that $(id -un) may not enter: correct the path in the connection."
    elif ! command -v -- "$path" >/dev/null; then
        echo "$path was not found: install gridflow there, or give its full path in the connection."
    fi
}

need_gridflow() {
    local why
    why=$(say_why_gridflow_cannot_start)
    [[ -z $why ]] || fail "$why"
}

# Only a write shows a quota.
say_if_disk_is_full() {
    local said
    said=$(export LC_ALL=C; head -c 262144 /dev/urandom 2>&1 >"$launch/trial.$$")
    rm -f "$launch/trial.$$"
    [[ $said != *@("No space left"|"uota exceeded")* ]] ||
        echo "In $folder, the disk is full or its quota is used up: make room there, then try again."
}

publish_exit_code() { echo "$1" >"$launch/exit-code" && mv -f "$launch/exit-code" .exit-code; }

# A run's processes inherit its mark in two forms. One is a variable, which a scheduler passes on to its jobs. The other
# is the limit on file locks, which Linux shows and does not enforce: it stays when a process clears its environment.
mark_of_run() {
    local sum
    sum=$(printf %s "$folder" | sha256sum) && echo $((16#1${sum:0:14}))
}

marked() (
    ulimit -S -x "$run_mark" 2>/dev/null
    GRIDFLOW_RUN_MARK=$run_mark "$@"
)

# Sets `pids`, and fails if there are none.
find_processes() {
    local path about
    pids=()
    for path in $(
        grep -lszxF "GRIDFLOW_RUN_MARK=$run_mark" /proc/[0-9]*/environ
        grep -lsE "^Max file locks +$run_mark " /proc/[0-9]*/limits
    ); do
        # A process that has ended keeps its limits until it is reaped.
        { about=$(<"${path%/*}/status"); } 2>/dev/null && [[ $about != *State:?Z*Threads:?1$'\n'* ]] &&
            pids[${path//[^0-9]/}]=${path//[^0-9]/}
    done
    ((${#pids[@]}))
}

end_processes() {
    local pids turn
    find_processes || return 0
    kill -TERM "${pids[@]}"
    kill -CONT "${pids[@]}"
    for turn in {1..100}; do
        sleep 0.2
        find_processes || return 0
        ((turn < 20)) || kill -KILL "${pids[@]}"
    done
    return 1
} 2>/dev/null

# The next ssh may land on another login node, which can only ask through the disk that these processes be ended.
watch_processes() {
    local pids turn=0
    while [[ -e $1/watched ]]; do
        ((++turn > 3 && turn % 10)) || find_processes || break
        sleep 1
    done
    { [[ -e $1/watched ]] || end_processes; } && rm -f "$1/watched" "$1/ending"
}

beat() {
    local count=0
    trap 'kill $!; exit' TERM
    while kill -0 $$; do
        echo $((++count)) >"$1/beat"
        sleep 10 &
        wait $!
    done
}

# Making the attempt's folder is the claim to it, so a start that is sent twice runs once.
drive() {
    local attempt=$launch/$1 pids
    shift
    mkdir "$attempt" || return
    echo "$$ $HOSTNAME" >"$attempt/process"
    beat "$attempt" &
    marked "$@" >"$attempt/log" 2>&1
    local code=$?
    # A file of this list that is gone when the results are fetched was purged, not deleted by a rule.
    find . -path './.gridflow*' -prune -o ! -type d -printf '%P\0ended\0\0\0\0\0' >"$attempt/files.new" &&
        mv -f "$attempt/files.new" "$attempt/files"
    find_processes && : >"$attempt/watched"
    kill $!
    publish_exit_code $code
    watch_processes "$attempt"
}

prepare_attempt() {
    mkdir -p -- "$folder/$launch" && enter || exit 1
    [[ -d $launch/$1 ]] || rm -f .exit-code "$launch"/*/files
}

# Every verb checks this, since another copy of the project can turn up between any two calls.
is_used_by_another() {
    local attempt mark
    [[ ${claim[0]} ]] || return 1
    # The first release leaves no mark, so only its attempts show that it was here.
    for attempt in "$folder/$launch"/[0-9]*/; do
        attempt=${attempt%/}
        [[ -d $attempt ]] && [ "${attempt##*/}" -gt "${claim[0]}" ] && return
    done
    read -r mark 2>/dev/null <"$folder/$launch/mark" && [[ " ${claim[*]:1} " != *" $mark "* ]]
}

verb_check() { true; }

verb_mark() {
    mkdir -p -- "$folder/$launch" && enter || exit 1
    echo "$1" >"$launch/mark.$1" && mv -f "$launch/mark.$1" "$launch/mark"
}

verb_start() {
    local attempt=$1 turn run_mark functions why
    shift
    need_gridflow
    prepare_attempt "$attempt"
    [[ -d $launch/$attempt ]] || why=$(say_if_disk_is_full)
    [[ -z $why ]] || fail "$why"
    run_mark=$(mark_of_run) || exit 1
    functions=$(declare -f drive beat marked publish_exit_code {find,end,watch}_processes)
    # Without job control, bash would start the driver deaf to SIGINT.
    set -m
    nohup bash -c "launch=$launch run_mark=$run_mark; $functions; drive \"\$@\"" \
        gridflow-run "$attempt" "${gridflow[@]}" "$@" </dev/null >/dev/null 2>&1 &
    set +m
    for turn in {1..300}; do
        [[ -d $launch/$attempt ]] && return
        sleep 0.1
    done
    fail "The run could not be started in $folder."
}

verb_poll() {
    local attempt=$launch/$1 pid= host= driver=started
    if ! cd -- "$folder" 2>/dev/null || [[ ! -d $attempt ]]; then
        answer absent "" "" "" "" ""
        return
    fi
    # In this order, a driver that has gone has left its exit code, and an exit code comes with the last status.
    read -r pid host 2>/dev/null <"$attempt/process"
    [[ $host == "$HOSTNAME" ]] && ! kill -0 "$pid" 2>/dev/null && driver=gone
    answer "$driver"
    answer_with cat .exit-code
    answer_with cat "$attempt/beat"
    answer_with "${gridflow[@]}" status --json
    local size=$(($(wc -c <"$attempt/log") + 0))
    answer "$size"
    tail -c +$((size > $2 ? size - $2 + 1 : 1)) "$attempt/log" | head -c $((size > $2 ? $2 : size)) | tr '\0' ' '
    answer ""
}

verb_room() {
    cd -- "$folder" 2>/dev/null && answer_with say_if_disk_is_full
    true
}

verb_cancel() {
    prepare_attempt "$1"
    if mkdir "$launch/$1" 2>/dev/null; then
        publish_exit_code 130
    fi
    [[ ! -d .gridflow ]] || "${gridflow[@]}" cancel </dev/null >&2
}

# For a run whose driver has ended.
verb_end_processes() {
    local run_mark pids attempt pid host deadline
    run_mark=$(mark_of_run) || exit 1
    end_processes || ! find_processes || fail "The run has processes on $HOSTNAME that cannot be ended: ${pids[*]}"
    for attempt in "$folder/$launch"/[0-9]*; do
        mv -f -- "$attempt/watched" "$attempt/ending" 2>/dev/null
        [[ -e $attempt/ending ]] && read -r pid host <"$attempt/process" || continue
        # NFS may take a minute to show the request to another host.
        deadline=$((SECONDS + $1))
        while [[ -e $attempt/ending ]] && ((SECONDS < deadline)); do
            [[ $host != "$HOSTNAME" ]] || kill -0 "$pid" 2>/dev/null || break
            sleep 0.1
        done
        [[ -e $attempt/ending ]] && rm -f -- "$attempt/ending" && [[ $host != "$HOSTNAME" ]] &&
            fail "The run left processes on $host, which has not confirmed their end. Try again to go on without it."
    done
    true
}

verb_ask() {
    need_gridflow
    enter
    answer_with "${gridflow[@]}" "$@"
}

find_log() {
    enter
    log=$(realpath -m -- "$1")
    [[ $log == "$(pwd -P)"/* ]] || fail "The log is outside the run's folder."
    [[ -f $log ]] || log=/dev/null
}

verb_tail() { find_log "$1"; answer_with tail -c "$2" -- "$log"; }
verb_whole() { find_log "$1"; cat -- "$log"; }

verb_send() {
    local IFS= matches=("$1")
    # An absolute path outlives the folder.
    [[ $1 == /* ]] || enter
    shopt -s globstar nullglob
    [[ -e $1 ]] || matches=($1)
    [[ -e ${matches[0]} ]] || fail "$1 is gone."
    if [[ -f $1 ]]; then
        printf f && cat -- "$1"
    elif [[ -d $1 ]]; then
        printf d && cd -P -- "$1" && tar -C .. -cf - -- "${PWD##*/}"
    else
        printf d && tar -cf - -- "${matches[@]}"
    fi
}

verb_grep() {
    enter
    answer_with grep -saF -e "$2" -- "$1"
}

# These hold only here. Elsewhere, the ids of unsettled jobs would name the jobs of another scheduler.
unlisted=("$launch" .gridflow/{environments,cache,open,'run.*'} .exit-code)

verb_list() {
    local path pruned=(-false)
    # Looking does not make again a folder that was freed.
    [[ -e $folder ]] || { answer "$folder"; return; }
    enter
    answer "$(pwd -P)"
    for path in "${unlisted[@]}"; do
        pruned+=(-o -path "./$path")
    done
    [[ ! -f $launch/$1/files ]] || cat "$launch/$1/files"
    # A folder that a rule has closed even to its owner would fail every listing, and with it Free and Delete.
    find . -mindepth 1 \( "${pruned[@]}" \) -prune -o \( -type d ! -perm -u=rx -exec chmod u+rx {} \; , \
        -printf '%P\0%y\0%s\0%T@\0%C@\0%l\0' \)
}

verb_unpack() {
    mkdir -p -- "$folder" && enter || exit 1
    # In another locale, tar would convert the names.
    LC_ALL=C tar --no-same-owner --warning=no-unknown-keyword -xf - && verb_list 0
}

verb_digest() {
    local path sum
    enter
    while IFS= read -rd '' path; do
        sum=$(sha256sum <"$path") && answer "${sum:0:64}$path"
    done
    true
}

verb_move() {
    local from to
    enter
    while IFS= read -rd '' from && IFS= read -rd '' to; do
        mkdir -p -- "${to%/*}" && mv -T -- "$from" "$to" || exit 1
    done
}

verb_pack() { enter; tar --no-recursion --hard-dereference --null -T - -cf -; }
verb_delete() { enter; xargs -0 rm -f --; }
verb_delete_folders() { enter; xargs -0 rmdir --ignore-fail-on-non-empty --; }

# Only folders are changed, and no link is followed: a file may be a hard link to one that is not the run's.
unlock_folders() { find "$1" -xdev -type d ! -perm -u=rwx -exec chmod u+rwx {} \; 2>/dev/null; }

verb_remove() {
    [[ ! -L $folder ]] || fail "$folder is a link. Delete it and what it leads to by hand, then try again."
    rm -rf --one-file-system -- "$folder" 2>/dev/null && return
    unlock_folders "$folder"
    rm -rf --one-file-system -- "$folder" || fail "Some of the run's files are still in $folder."
}

# The listed files are deleted next, so their folders are unlocked too.
verb_remove_unlisted() {
    enter
    unlock_folders .
    rm -rf --one-file-system -- ${unlisted[@]}
}

# Answers with its output, its exit status and its errors. Like a run, it starts from a bash of its own.
answer_version() {
    local errors status
    {
        errors=$(
            set -o pipefail
            { timeout -k 5 120 bash -c '"$@"; exit' bash "${gridflow[@]}" --version </dev/null |
                tr -d '\0' | head -c 4096 >&3; } 2>&1 | tr -d '\0' | tail -c 4096
        )
        status=$?
    } 3>&1
    answer "" "$status" "$errors"
}

verb_probe() {
    local program found=
    answer "$(id -un)@$HOSTNAME"
    answer_with say_why_gridflow_cannot_start
    answer_version
    answer_with tar --version
    mkdir -p -- "$folder" && [[ -w $folder ]] && answer "$folder" || answer ""
    for program; do
        command -v "$program" >/dev/null && found+=" $program"
    done
    answer "$found"
}

from_home() { [[ $1 == /* ]] && printf %s "$1" || printf %s "$HOME/${1#\~/}"; }

agent() {
    local verb=$1
    folder=$(from_home "$2")
    shift 2
    [[ ${gridflow[0]} != */* ]] || gridflow[0]=$(from_home "${gridflow[0]}")
    # The run's state has to be inside its folder to come back with it.
    export GRIDFLOW_CLUSTER_STATE_DIR=.gridflow
    ! is_used_by_another || exit 75
    printf '\n%s\n' gridflow-answers
    "verb_$verb" "$@"
}
