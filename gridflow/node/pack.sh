# One allocation of a pack: starts the worker, and stays beside it. start.sh stands before this.

gf_child='' gf_mark=$gf_work/element.$gf_element

gf_is_late() { [[ $(command -p readlink -- "$gf_mark") == spare ]]; }

# As a real-time signal, which the worker can tell from one that has gone to all of the job's processes.
gf_on_signal() {
    local gf_name gf_place=0
    ((++gf_traps))
    [[ " $gf_warnings " == *" $1 "* ]] || gf_signal=$1
    for gf_name in $gf_caught; do
        ((++gf_place))
        [[ $gf_name == "$1" && $gf_child ]] && kill -s "RTMIN+$gf_place" "$gf_child"
    done 2>/dev/null
    # The scheduler's KILL may come before this shell's end.
    [[ -z $gf_signal ]] || { command -p sleep 0.3; gf_may_be_requeued; } || command -p rm -f -- "$gf_variables"
}

gf_run_worker() {
    local gf_traps_before gf_env=()
    (
        trap - INT QUIT
        ((${#gf_odd[@]} + ${#gf_late[@]} == 0)) || gf_env=(/usr/bin/env -- "${gf_odd[@]}" "${gf_late[@]}")
        exec "${gf_env[@]}" "$gf_python" -I -S -c "$gf_start_worker" "$gf_worker" "$1" "$gf_caught" "$gf_warnings" \
            "$gf_work" "$BASH" "$gf_job" "$gf_element" "$gf_index" "$gf_threads" "$gf_memory"
    ) </dev/null &
    gf_child=$!
    # A trap makes wait return early, with a status that is not the worker's.
    until gf_traps_before=$gf_traps; wait "$gf_child"; gf_status=$?; ((gf_traps_before == gf_traps)); do :; done
    gf_child=''
}

gf_begin
for gf_python in "${gf_pythons[@]}"; do
    [[ -z $gf_signal ]] || exit 143
    gf_python=$(type -P "$gf_python") || continue
    gf_run_worker allocation
    [[ -L $gf_mark || $gf_signal ]] || ((gf_status == 0)) || continue
    [[ $(command -p readlink -- "$gf_mark") == "$gf_job $gf_index" ]] || gf_is_second=1
    gf_is_late && gf_is_second=''
    gf_worker_status=$gf_status
    # After a signal to the job, the scheduler ends what is left, and says why.
    ((gf_status == 0)) || [[ $gf_signal ]] || gf_run_worker after-death
    exit "$gf_worker_status"
done
echo "gridflow: $gf_host has no Python 3.9 or later that can run the worker" >&2
: >|"$gf_inbox/nopython.$gf_token-$gf_element"
exit 1
