# Runs one statement: a plain job, or one element of an array. start.sh stands before this.

gf_commands=() gf_outputs=()
gf_received='' gf_resumed='' gf_is_doomed='' gf_grace='' gf_handlers='' gf_clock='' gf_kill_count='' gf_kills=0
gf_news='' gf_for='' gf_rss=0 gf_vmem=0 gf_status=1 gf_keeper_pid='' gf_deadline='' gf_is_all_signalled=''

gf_is_late() { command -p grep -qsE '^withdrawn|conclusive=1' "$gf_work/$gf_element"; }

# A pipe that never reaches its end: reading it is a sleep that news of the statement, or a signal, cuts short.
exec 9<> <(:)
trap 'gf_resumed=1; ((++gf_traps))' CONT
gf_begin
/usr/bin/time -f %M -o /dev/fd/1 /bin/true &>/dev/null && gf_has_time=1 || gf_has_time=''
gf_find_kill_count

gf_read_clock() { gf_clock=${EPOCHREALTIME:-$(command -p date +%s.%N)}; }

gf_notify() { : >|"$gf_inbox/$gf_token.$1"; }

gf_prepare() { cd -- "$gf_directory" && gf_tmp=$(gf_make_tmp) && export TMPDIR=$gf_tmp; }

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
    local gf_pauses=(0.05 0.05 0.1 0.2 0.3 0.3) gf_turn=0 gf_traps_before
    until gf_listen "${gf_pauses[gf_turn]:-1}"; gf_has_figures; do
        ((gf_turn++ == 0 && gf_notes_start)) && gf_notify "$1"
        ((gf_turn < 20 || gf_turn % 5 == 0)) && gf_sample_memory
        # At the time limit, Grid Engine kills this shell without a warning.
        [[ $SGE_JOB_SPOOL_DIR ]] && ((gf_allocation && SECONDS + 5 >= gf_allocation)) && [[ -e $gf_variables ]] &&
            command -p rm -f -- "$gf_variables"
        [[ -z $gf_received ]] || gf_pass_signals_on "$1"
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
    [[ -z $gf_signal ]] || gf_await_the_rest "$1"
}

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
    ((gf_kills > gf_kills_before)) && gf_for=memory
    # Removed before the result is out, so that a caller never finds it.
    [[ -z $gf_tmp ]] || { command -p rm -rf -- "$gf_tmp"; gf_tmp=''; }
    gf_record "$1"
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
