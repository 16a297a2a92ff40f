# Runs one statement, or as many of a pack as it can claim. The other files of this folder stand before this one in the
# job's script, and before them the facts of its submission. Every name starts with gf_, since a variable
# of the caller's may have any other.

set +efu +o posix -C
gf_variables=$gf_work/variables.$gf_element
gf_commands=() gf_outputs=() gf_is_second=''
gf_signal='' gf_received='' gf_resumed='' gf_is_doomed='' gf_traps=0 gf_grace='' gf_handlers=''
gf_tmp='' gf_clock='' gf_longest=0 gf_count=0 gf_kill_count='' gf_kills=0

# A requeue sends the same signal as a cancellation or the time limit. Only Slurm says which it is, in the job's log.
gf_may_be_requeued() {
    local gf_log='' gf_final='^[^ ]+( DUE TO TIME LIMIT| DUE to SIGNAL [^*]*[^* ])? \*'
    [[ $gf_signal ]] && [[ $gf_packed || ! -e $gf_work/$gf_element.stop ]] || return 1
    [[ -f /proc/$$/fd/2 ]] && gf_log=$(command -p tail -c 4000 "/proc/$$/fd/2")
    if [[ $gf_log == *'CANCELLED AT '* ]]; then
        [[ ! ${gf_log##*CANCELLED AT } =~ $gf_final ]]
    else
        ((gf_allocation == 0 || SECONDS + 1 < gf_allocation))
    fi
}

gf_clean_up() {
    local gf_paths=(${gf_tmp:+"$gf_tmp"})
    [[ $gf_is_second ]] || gf_may_be_requeued || gf_paths+=("$gf_variables")
    ((${#gf_paths[@]} == 0)) || command -p rm -rf -- "${gf_paths[@]}"
}

# A pipe that never reaches its end: reading it is a sleep that news of the statement, or a signal, cuts short.
exec 9<> <(:)
gf_catch_signals
trap gf_clean_up EXIT

if ! gf_load_variables; then
    if [[ ! -d $gf_work ]]; then
        echo "gridflow: the job was withdrawn, or this node does not see the state folder" >&2
        exit 1
    fi
    # An element that comes too late, or comes again after its end, has nothing to run.
    [[ $gf_packed && -e $gf_work/drained && ! -e $gf_work/element.$gf_element ]] && exit 0
    [[ -z $gf_packed ]] && command -p grep -qsE '^withdrawn|conclusive=1' "$gf_work/$gf_element" && exit 0
    echo "gridflow: cannot read the caller's variables in $gf_variables," \
        "which is removed when the job first ends: submit it again" >&2
    exit 1
fi

{ read -r gf_host </proc/sys/kernel/hostname; } 2>/dev/null || gf_host=$(command -p uname -n)
export HOSTNAME=$gf_host
/usr/bin/time -f %M -o /dev/fd/1 /bin/true &>/dev/null && gf_has_time=1 || gf_has_time=''
gf_find_kill_count

gf_read_clock() { gf_clock=${EPOCHREALTIME:-$(command -p date +%s.%N)}; }

gf_notify() { : >|"$gf_inbox/$gf_token.$1"; }

# The statements of a pack share a folder for as long as they leave it empty, which saves two commands for each.
gf_prepare() {
    local gf_left
    cd -- "$gf_directory" || return
    if [[ $gf_tmp ]]; then
        shopt -s nullglob dotglob
        gf_left=("$gf_tmp"/*)
        shopt -u nullglob dotglob
        [[ -d $gf_tmp ]] && ((${#gf_left[@]} == 0)) && return
        command -p rm -rf -- "$gf_tmp"
    fi
    gf_tmp=$(gf_make_tmp) && export TMPDIR=$gf_tmp
}

gf_start() {
    # With -p, the keeper hands BASH_ENV and exported functions on without reading them.
    local gf_odd_env=() gf_argv=("$BASH" --norc -p -c "$gf_keeper" gridflow "$gf_logs/$1")
    ((${#gf_odd[@]} == 0)) || gf_odd_env=(/usr/bin/env -- "${gf_odd[@]}")
    ((${#gf_late[@]} == 0)) || gf_argv+=(/usr/bin/env -- "${gf_late[@]}")
    gf_argv+=("$BASH" --norc -c "$gf_prelude${gf_commands[$1]}")
    (
        trap - INT QUIT
        [[ -z $gf_has_time ]] || exec "${gf_odd_env[@]}" /usr/bin/time -f ' =%M %U %S|' -a -o /dev/fd/9 "${gf_argv[@]}"
        TIMEFORMAT=' =0 %U %S|'
        { time "${gf_odd_env[@]}" "${gf_argv[@]}" 2>/dev/null; } 2>&9
    ) </dev/null &>/dev/null &
    gf_child=$!
} 2>/dev/null

# Fails if the time passes with no word. Before bash 5.2, a read that times out can lose a character, so the one that
# waits takes only the blank with which each line starts.
gf_listen() {
    local gf_part='' gf_line gf_is_late=''
    until [[ $gf_is_late || $gf_part == *'|'* ]]; do
        read -r -N 1 -t "$1" -u 9 gf_line || gf_is_late=1
        while read -t 0 -u 9 && read -r -u 9 gf_line; do gf_part+=$gf_line; done
    done
    gf_news+=$gf_part
    [[ -z $gf_keeper_pid && $gf_news =~ @([0-9]+)\; ]] && gf_keeper_pid=${BASH_REMATCH[1]}
    [[ $gf_part == *'|'* ]]
}

gf_has_figures() { [[ $gf_news =~ =([0-9]+)\ ([0-9.,]+)\ ([0-9.,]+)\| ]]; }

gf_listen_for() { until gf_has_figures || ! gf_listen "$1"; do :; done; }

gf_is_running() { kill -0 "$gf_child" || { [[ $gf_news != *\?* ]] && kill -0 "$gf_keeper_pid"; }; } 2>/dev/null

gf_watch() {
    local gf_pauses=(0.05 0.05 0.1 0.2 0.3 0.3) gf_turn=0 gf_age=0 gf_then=$SECONDS gf_traps_before
    # Most statements of a pack are over before they are worth a note or a sample.
    [[ $gf_packed && $gf_has_time ]] && gf_pauses=(0.2 0.2 0.3 0.3)
    until gf_listen "${gf_pauses[gf_turn]:-1}"; gf_has_figures; do
        # A turn takes a second, unless the job was suspended. A frozen cgroup gives no other sign of that.
        ((gf_age += SECONDS - gf_then > 3 ? 1 : SECONDS - gf_then, gf_then = SECONDS))
        ((gf_turn++ == 0 && gf_notes_start)) && gf_notify "$1"
        ((gf_turn < 20 || gf_turn % 5 == 0)) && gf_sample_memory
        if [[ $gf_packed && -z $gf_for ]]; then
            ((gf_limit && gf_age > gf_limit)) && gf_for='time'
            gf_is_asked_to_stop "$1" && gf_for=stop
        fi
        # At the time limit, Grid Engine kills this shell without a warning.
        [[ $SGE_JOB_SPOOL_DIR ]] && ((gf_allocation && SECONDS + 5 >= gf_allocation)) && [[ -e $gf_variables ]] &&
            command -p rm -f -- "$gf_variables"
        [[ -z $gf_received ]] || gf_pass_signals_on "$1"
        [[ -z $gf_for ]] || gf_end_statement
        gf_is_running || { gf_listen_for 0.05; break; }
    done
    # A trap makes wait return early, with a status that is not the statement's.
    until gf_traps_before=$gf_traps; wait "$gf_child" 2>/dev/null; gf_status=$?; ((gf_traps_before == gf_traps)); do :; done
    # Before version 1.8, GNU time exits with the bare number of the signal.
    [[ $gf_news == *signal* && $gf_news =~ signal\ ([0-9]+) ]] && gf_status=$((128 + BASH_REMATCH[1]))
    ((gf_status > 128)) && [[ $gf_news =~ \?([0-9]+)\; ]] && gf_status=${BASH_REMATCH[1]}
    # Slurm sends CONT to every process before TERM, which the statement may get, and answer, before this shell does.
    [[ -z $gf_resumed || $gf_signal ]] || command -p sleep 1
    gf_resumed=''
    [[ -z $gf_stops_early ]] || gf_settle_warnings "$1"
    [[ -z $gf_signal ]] || gf_pass_signals_on "$1"
    [[ -z $gf_signal$gf_for ]] || gf_await_the_rest "$1"
    ((gf_age > gf_longest)) && gf_longest=$gf_age
}

# NFS may go on saying that a file is missing until its folder is opened.
gf_is_asked_to_stop() { : <"$gf_work"; [[ -e $gf_work/$1.stop ]]; } 2>/dev/null

gf_record() {
    local gf_user='' gf_system='' gf_seen='' gf_path gf_paths=()
    if gf_has_figures; then
        ((BASH_REMATCH[1] > gf_rss)) && gf_rss=${BASH_REMATCH[1]}
        gf_user=${BASH_REMATCH[2]} gf_system=${BASH_REMATCH[3]}
    fi
    gf_conclusive=1
    case $gf_status in 129 | 130 | 137 | 138 | 140 | 143 | 152) [[ $gf_for ]] || gf_conclusive=0 ;; esac
    [[ -z $gf_signal ]] || gf_conclusive=0
    [[ -z ${gf_outputs[$1]} ]] || eval "gf_paths=(${gf_outputs[$1]})"
    for gf_path in "${gf_paths[@]}"; do
        [[ -e $gf_path ]] && gf_seen+=1 || gf_seen+=0
    done
    gf_read_clock
    echo "exit status=$gf_status conclusive=$gf_conclusive signal=$gf_signal for=$gf_for end=$gf_clock" \
        "user=$gf_user system=$gf_system rss=$gf_rss vmem=$gf_vmem outputs=$gf_seen" >>"$gf_work/$1"
    gf_notify "$1"
}

gf_run() {
    gf_news='' gf_for='' gf_rss=0 gf_vmem=0 gf_status=1 gf_received=''
    gf_keeper_pid='' gf_deadline='' gf_is_all_signalled=''
    ((++gf_count))
    export GRIDFLOW_ATTEMPT=$gf_token.$1
    gf_count_kills
    local gf_kills_before=$gf_kills
    # Only a second try is given the log, which saves a shared disk one opening of it.
    if { gf_prepare 2>/dev/null || gf_prepare 2>|"$gf_logs/$1.err"; } && [[ -z $gf_signal ]]; then
        gf_start "$1"
        gf_watch "$1"
    fi
    # A shell takes no notice of the death of a child that it does not wait for, as in `cat <(...)`.
    gf_count_kills
    ((gf_kills > gf_kills_before)) && gf_for=${gf_for:-memory}
    # Removed before the result is out, so that a caller never finds it.
    [[ $gf_packed || -z $gf_tmp ]] || { command -p rm -rf -- "$gf_tmp"; gf_tmp=''; }
    gf_record "$1"
    # Ending the job here makes the scheduler's account of it an account of this statement.
    ((gf_conclusive)) && return
    # If the statement's killer was the scheduler, which may requeue the job, this shell's turn comes at once.
    [[ $gf_signal ]] || command -p sleep 1
    exit "$((gf_status ? gf_status : 143))"
}

# Comes before the claim, so that a statement which cannot be read is left for another job.
gf_load() {
    local gf_file=$gf_work/statements.$(($1 / gf_per_file))
    [[ ${gf_commands[$1]+set} ]] && return
    gf_commands=() gf_outputs=()
    builtin source "$gf_file" && [[ ${gf_commands[$1]+set} ]] && return
    echo "gridflow: cannot read $gf_file on $gf_host" >&2
    exit 1
}

# Under noclobber the redirection is an exclusive create, which is atomic on NFS.
gf_claim() {
    gf_read_clock
    printf '%s %s\nrun host=%s start=%s index=%s\n' "$gf_job" "$gf_element" "$gf_host" "$gf_clock" "$gf_index" >"$gf_work/$1"
} 2>/dev/null

gf_is_own_claim() { [[ ${gf_lines[0]} == "$gf_job $gf_element" && ${gf_lines[1]} == *" index=$gf_index" ]]; }

# A requeued job takes up its own claim again, unless the statement had ended or the driver has given up on it.
gf_reclaim() {
    { mapfile -t gf_lines <"$gf_work/$1"; } 2>/dev/null || return
    gf_is_own_claim && [[ ${gf_lines[*]} != *conclusive=1* && ! -e $gf_work/$1.stop ]] || return
    gf_load "$1"
    gf_read_clock
    { echo "run host=$gf_host start=$gf_clock" >>"$gf_work/$1"; } 2>/dev/null
}

gf_has_room() {
    local gf_need=$((gf_limit ? gf_limit + 10 : 2 * gf_longest))
    ((gf_limit || gf_need > gf_allocation / 2)) || gf_need=$((gf_allocation / 2))
    [[ -z $gf_signal ]] && ((gf_count == 0 || gf_count < gf_most && SECONDS + gf_need <= gf_allocation))
}

gf_run_pack() {
    local gf_step gf_position gf_misses=0
    if ! { : >"$gf_work/element.$gf_element"; } 2>/dev/null; then
        for ((gf_position = 0; gf_position < gf_size; gf_position++)); do
            gf_reclaim "$gf_position" && gf_run "$gf_position"
        done
    fi
    # Each allocation starts at its own place, so that they seldom reach for the same statement.
    for ((gf_step = 0; gf_step < gf_size; gf_step++)); do
        gf_position=$(((gf_element * gf_size / gf_elements + gf_step) % gf_size))
        if [[ -e $gf_work/$gf_position ]]; then
            ((gf_misses++ % 64)) || [[ ! -e $gf_work/drained ]] || return
            continue
        fi
        gf_has_room && [[ -d $gf_work ]] || return
        gf_load "$gf_position"
        gf_claim "$gf_position" && gf_run "$gf_position"
    done
    { : >"$gf_work/drained"; } 2>/dev/null && gf_remove_spare_variables
}

# The allocations that have not started have nothing left to claim, and may be cancelled before they can clean up.
gf_remove_spare_variables() {
    local gf_other
    for ((gf_other = 0; gf_other < gf_elements; gf_other++)); do
        [[ -e $gf_work/element.$gf_other ]] || printf '%s\0' "$gf_work/variables.$gf_other"
    done | command -p xargs -0 rm -f --
}

SECONDS=0
if [[ $gf_packed ]]; then
    gf_run_pack
    exit 0
fi
gf_load "$gf_element"
if ! gf_claim "$gf_element" && ! gf_reclaim "$gf_element"; then
    # After a lost reply two jobs can have one statement, and the one with the claim still needs the variables.
    [[ ${gf_lines[0]} == *' '* ]] && ! gf_is_own_claim && gf_is_second=1
    [[ -s $gf_work/$gf_element ]] && exit 0
    echo "gridflow: cannot write to $gf_work on $gf_host" >&2
    exit 1
fi
gf_run "$gf_element"
# Grid Engine reads 99 as "requeue" and 100 as "hold in the error state".
exit "$((gf_status == 99 || gf_status == 100 ? 1 : gf_status))"
