# The start of every job: it takes the caller's variables, and removes them at its end. The facts of the submission stand
# before this, and wrapper.sh or pack.sh after it. Every name starts with gf_, since a variable of the caller's may have
# any other.

set +efu +o posix -C
gf_variables=$gf_work/variables.$gf_element
gf_is_second='' gf_signal='' gf_tmp='' gf_traps=0 gf_job_mark=''

# A requeue sends the same signal as a cancellation or the time limit. Only Slurm says which it is, in the job's log.
gf_may_be_requeued() {
    local gf_log='' gf_final='^[^ ]+( DUE TO TIME LIMIT| DUE to SIGNAL [^*]*[^* ])? \*'
    [[ $gf_signal && ! -e $gf_work/$gf_element.stop ]] || return 1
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

# Cancel and Delete of a marked run (see remote/agent.sh) cannot reach a compute node, and not every scheduler ends all
# that a job leaves behind. So the job marks its own processes by their limit on file locks, and ends them as it ends.
gf_mark_processes() {
    [[ $GRIDFLOW_RUN_MARK ]] && gf_job_mark=2$RANDOM$RANDOM$$ && ulimit -S -x "$gf_job_mark"
} 2>/dev/null

gf_end_leftovers() {
    local gf_name gf_found
    [[ $gf_job_mark ]] && ulimit -S -x hard || return
    # The first turn only waits, since a filter such as `>(gzip)` may still be writing.
    for gf_name in 0 TERM KILL KILL; do
        gf_found=$(command -p grep -lsE "^Max file locks +$gf_job_mark " /proc/[0-9]*/limits)
        [[ $gf_found ]] || return
        kill "-$gf_name" ${gf_found//[^0-9]/ }
        [[ $gf_signal || $gf_name == KILL ]] || command -p sleep 2
    done
} 2>/dev/null

# gf_is_late says whether the job has come too late, or has come again after its end, and so has nothing to run.
gf_begin() {
    local gf_name
    for gf_name in $gf_caught; do trap "gf_on_signal $gf_name" "$gf_name"; done
    trap 'gf_clean_up; gf_end_leftovers' EXIT
    if ! gf_load_variables; then
        if [[ ! -d $gf_work ]]; then
            echo "gridflow: the job was withdrawn, or this node does not see the state folder" >&2
            exit 1
        fi
        gf_is_late && exit 0
        echo "gridflow: cannot read the caller's variables in $gf_variables," \
            "which is removed when the job first ends: submit it again" >&2
        exit 1
    fi
    { read -r gf_host </proc/sys/kernel/hostname; } 2>/dev/null || gf_host=$(command -p uname -n)
    export HOSTNAME=$gf_host
    gf_mark_processes
    SECONDS=0
}
