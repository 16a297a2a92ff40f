# The statement gets each signal that the job gets, once, and all the time that the scheduler allows after it.

# The statement's parent. A signal to all of the job's processes ends GNU time, so this shell outlives it to report the
# exit status. It also reports those signals, which tells them from the ones that only the wrapper got.
# GNU time leaves its own descriptor of the pipe open, to which the statement must not write.
gf_keeper='
for gf_name in '$gf_caught'; do trap "gf_woken=1; echo \" !$gf_name;\" >&9" "$gf_name"; done
for gf_fd in {3..8}; do [[ /dev/fd/$gf_fd -ef /dev/fd/9 ]] && exec {gf_fd}>&-; done
(trap - INT QUIT; exec "${@:2}" >|"$1.out" 2>|"$1.err" 9>&-) &
echo " @$$;" >&9
until gf_woken=; wait $!; gf_status=$?; [[ -z $gf_woken ]]; do :; done
echo " ?$gf_status;" >&9
exit "$gf_status"'

gf_on_signal() {
    ((++gf_traps))
    gf_received+=" $1"
    [[ " $gf_warnings " == *" $1 "* ]] || gf_signal=$1
    echo ' |' >&9
}

# A process whose parent has died is no descendant any more, but it still has the statement's environment.
gf_find_processes() {
    local gf_pid gf_generation=''
    gf_pids=()
    # With the variable, grep would find itself.
    for gf_pid in $(GRIDFLOW_ATTEMPT='' command -p grep -lszxF "GRIDFLOW_ATTEMPT=$GRIDFLOW_ATTEMPT" /proc/[0-9]*/environ); do
        gf_pid=${gf_pid//[^0-9]/}
        gf_pids[gf_pid]=$gf_pid gf_generation+=${gf_generation:+,}$gf_pid
    done
    while [[ $gf_generation ]] && gf_generation=$(command -p pgrep -d , -P "$gf_generation"); do
        for gf_pid in ${gf_generation//,/ }; do gf_pids[gf_pid]=$gf_pid; done
    done
    unset "gf_pids[$gf_child]" "gf_pids[${gf_keeper_pid:-0}]"
    ((${#gf_pids[@]}))
} 2>/dev/null

gf_signal_all() {
    local gf_pid gf_program
    gf_find_processes
    for gf_pid in "${gf_pids[@]}"; do
        # srun answers TERM by killing its tasks at once. They are among these processes, and it ends when they do.
        [[ $1 != KILL ]] && read -r gf_program <"/proc/$gf_pid/comm" && [[ $gf_program == srun ]] && unset "gf_pids[$gf_pid]"
    done
    kill "-$1" "${gf_pids[@]}"
    gf_is_all_signalled=1
} 2>/dev/null

# In one go: `read` seeks back after each line, and the kernel then writes the file anew, with lines of other lengths.
gf_read_about() {
    local gf_lines
    mapfile gf_lines <"/proc/$1/status" && gf_about=${gf_lines[*]}
}

# Signals the topmost processes below $2 that handle signal $1: a shell that traps it passes it on for itself.
gf_signal_handlers() {
    local gf_pid gf_none=1 gf_number gf_about
    gf_number=$(kill -l "$1")
    for gf_pid in $(command -p pgrep -P "$2"); do
        gf_read_about "$gf_pid" && [[ $gf_about =~ SigCgt:.[0-9a-f]*([0-9a-f]{8}) ]] || continue
        if ((16#${BASH_REMATCH[1]} >> (gf_number - 1) & 1)); then
            kill "-$1" "$gf_pid" && gf_handlers+=,$gf_pid
        else
            gf_signal_handlers "$1" "$gf_pid"
        fi && gf_none=0
    done
    return "$gf_none"
} 2>/dev/null

gf_pass_signals_on() {
    local gf_name gf_names=$gf_received
    gf_received=''
    [[ -z $gf_signal || $gf_is_doomed ]] || gf_expect_kill "$1"
    gf_listen_for 0.3
    for gf_name in $gf_names; do
        if [[ $gf_news == *"!$gf_name;"* ]]; then
            gf_news=${gf_news/"!$gf_name;"/}
            [[ " $gf_warnings " != *" $gf_name "* ]] || gf_note_warning "$1" warning
            case $gf_name in HUP | INT | QUIT | TERM) gf_is_all_signalled=1 ;; esac
        elif [[ " $gf_warnings " == *" $gf_name "* ]]; then
            gf_handlers=''
            gf_signal_handlers "$gf_name" "$gf_keeper_pid" && gf_note_warning "$1" "warning pids=${gf_handlers#,}"
        else
            [[ $gf_wants_warning ]] && gf_signal_handlers "$gf_name" "$gf_keeper_pid" || gf_signal_all "$gf_name"
        fi
    done
    [[ -z $gf_signal ]] || gf_may_be_requeued || command -p rm -f -- "$gf_variables"
}

gf_note_warning() { [[ -z $gf_stops_early ]] || echo "warned for=$2" >>"$gf_work/$1"; }

# For a statement that may have stopped early, once its shell has ended. Programs that were warned may still be saving.
gf_settle_warnings() {
    local gf_name gf_lines gf_line gf_pid gf_about
    for gf_name in $gf_warnings; do
        [[ $gf_news == *"!$gf_name;"* ]] && gf_note_warning "$1" warning
    done
    # The server knows whether other nodes have left a note in the folder, and without the folder they send no signal.
    if [[ -d $gf_work/$1.warned ]] && ! command -p rmdir -- "$gf_work/$1.warned"; then
        gf_note_warning "$1" warning
        command -p rm -rf -- "$gf_work/$1.warned"
    fi
    mapfile -t gf_lines <"$gf_work/$1"
    local gf_warned=''
    for gf_line in "${gf_lines[@]}"; do
        [[ $gf_line == run\ * ]] && gf_warned=''
        [[ $gf_line == warned\ * ]] && gf_warned+=" ${gf_line//[^0-9]/ }"
    done
    for gf_pid in $gf_warned; do
        while [[ -z $gf_signal ]] && gf_read_about "$gf_pid" && [[ $gf_about != *State:?Z* ]]; do command -p sleep 0.2; done
    done
    [[ $gf_warned$gf_signal ]] || ! gf_is_preempted || gf_note_warning "$1" preemption
    # Nothing may be left when the next attempt starts.
    [[ -z $gf_warned || $gf_signal ]] || gf_await_the_rest "$1"
} 2>/dev/null

# The scheduler's KILL may come before this shell can record the exit. That KILL can also miss the processes whose
# parents have died, so a process that it misses likewise stays behind to end them.
gf_expect_kill() {
    gf_is_doomed=1
    gf_read_clock
    echo "signal name=$gf_signal end=$gf_clock" >>"$gf_work/$1"
    (
        trap '' $gf_caught
        (
            while kill -0 $$; do GRIDFLOW_ATTEMPT='' command -p sleep 0.2; done
            gf_signal_all KILL
            [[ -z $gf_tmp ]] || command -p rm -rf -- "$gf_tmp"
        ) &
    ) &>/dev/null 9>&-
}

# What the scheduler does at a job's limit, this shell does with what is left of a statement.
gf_end_statement() {
    if [[ -z $gf_deadline ]]; then
        [[ $gf_is_all_signalled && $gf_signal == TERM ]] || gf_signal_all TERM
        [[ $gf_grace ]] || gf_read_grace
        gf_deadline=$((SECONDS + gf_grace))
    elif ((SECONDS > gf_deadline)); then
        gf_signal_all KILL
    fi
}

# A shell dies of the signal at once, while the program that it started may still be saving its work.
gf_await_the_rest() {
    local gf_pauses=(0.05 0.1 0.2) gf_turn=0
    [[ $gf_is_all_signalled ]] || gf_end_statement
    while gf_find_processes; do
        [[ -z $gf_deadline ]] || gf_end_statement
        [[ -z $gf_received ]] || gf_pass_signals_on "$1"
        command -p sleep "${gf_pauses[gf_turn++]:-0.5}"
    done
}
