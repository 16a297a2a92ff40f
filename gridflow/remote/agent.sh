# What gridflow asks of the machine that drives a run. Bash reads this from its standard input, after
# `gridflow=(COMMAND...)` and `claim=(ATTEMPT MARK...)`, and before `agent VERB FOLDER ARGUMENT...`.
# The rest of the input is the verb's data.
# An answer is a marker line, which sets it apart from what login scripts print, then NUL-terminated fields.

launch=.gridflow-launch

fail() { printf '%s\n' "$1" >&2; exit 1; }
answer() { printf '%s\0' "$@"; }
answer_with() { "$@" </dev/null | tr -d '\0' | head -c $((256 << 20)); printf '\0'; }
enter() { cd -- "$folder" || exit 1; }

need_gridflow() {
    command -v -- "${gridflow[0]}" >/dev/null ||
        fail "${gridflow[0]} was not found: install gridflow there, or give its full path in the connection."
}

publish_exit_code() { echo "$1" >"$launch/exit-code" && mv -f "$launch/exit-code" .exit-code; }

# Making the attempt's folder is the claim to it, so a start that is sent twice runs once.
drive() {
    local attempt=$launch/$1 beat=0
    shift
    mkdir "$attempt" || return
    echo "$$ $HOSTNAME" >"$attempt/process"
    while kill -0 $$; do echo $((++beat)) >"$attempt/beat"; sleep 10; done &
    "$@" >"$attempt/log" 2>&1
    local code=$?
    # A file of this list that is gone when the results are fetched was purged, not deleted by a rule.
    find . -path './.gridflow*' -prune -o ! -type d -printf '%P\0ended\0\0\0\0\0' >"$attempt/files.new" &&
        mv -f "$attempt/files.new" "$attempt/files"
    publish_exit_code $code
    kill $!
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
    local attempt=$1 turn
    shift
    need_gridflow
    prepare_attempt "$attempt"
    # Without job control, bash would start the driver deaf to SIGINT.
    set -m
    nohup bash -c "launch=$launch; $(declare -f drive publish_exit_code); drive \"\$@\"" \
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

verb_cancel() {
    prepare_attempt "$1"
    if mkdir "$launch/$1" 2>/dev/null; then
        publish_exit_code 130
    fi
    [[ ! -d .gridflow ]] || "${gridflow[@]}" cancel </dev/null >&2
}

verb_ask() {
    need_gridflow
    enter
    answer_with "${gridflow[@]}" "$@"
}

verb_tail() {
    enter
    local path
    path=$(realpath -m -- "$1")
    [[ $path == "$(pwd -P)"/* ]] || fail "The log is outside the run's folder."
    [[ -f $path ]] || path=/dev/null
    answer_with tail -c "$2" -- "$path"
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
    find . -mindepth 1 \( "${pruned[@]}" \) -prune -o -printf '%P\0%y\0%s\0%T@\0%C@\0%l\0'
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
verb_remove() { rm -rf -- "$folder"; }
verb_remove_unlisted() { enter; rm -rf -- ${unlisted[@]}; }

verb_probe() {
    local program found=
    answer "$(id -un)@$HOSTNAME"
    answer_with "${gridflow[@]}" --version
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
