# Starts one process for each of a job's tasks. Only here, inside the statement's software environment, is it known
# which MPI there is. It is POSIX sh, since not every image has bash. launch.py puts these before it:
#
#   gf_tasks, gf_threads
#   gf_own_launcher  the scheduler's command for it, if any
#   gf_is_one_node, gf_has_own_job
#   gf_list_hosts    prints "HOST TASKS" for the room in the job, where mpiexec would not work that out

gf_fail() {
    echo "gridflow: $*" >&2
    exit 127
}

[ $# -gt 0 ] || gf_fail '$GRIDFLOW_LAUNCH needs a program to start'
case $1 in -*) gf_fail "\$GRIDFLOW_LAUNCH takes a program, and no option such as $1: put that in cluster_launcher" ;; esac

# Under mpiexec, Slurm's numbers are those of MPI's daemon, and so the same for all the tasks of a node.
gf_rank='
export GRIDFLOW_RANK="${OMPI_COMM_WORLD_RANK:-${PMIX_RANK:-${PMI_RANK:-${PALS_RANKID:-${SLURM_PROCID-}}}}}"
[ -z "${SLURM_PROCID-}" ] || export SLURM_PROCID="$GRIDFLOW_RANK" SLURM_LOCALID="${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-${SLURM_LOCALID-}}}"
exec "$@"'
# Grid Engine kills only the job's process group, and mpiexec gives each task one of its own.
# MPICH reaps a task only after this watcher has gone, so kill -0 would find the task for ever.
gf_end_with_launcher='
( (
    trap "" TERM USR1 USR2
    while [ -e /proc/$$/exe ] && kill -0 $PPID; do sleep 1; done
    kill -0 $PPID || { [ -e /proc/$$/exe ] && kill -s KILL -- -$$ $$; }
) &) </dev/null >/dev/null 2>&1'
# The driver may itself be a task of an outer job.
unset OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK PMIX_RANK PMI_RANK PALS_RANKID MPI_LOCALRANKID

gf_kind_of() {
    case $("$1" --version 2>&1 </dev/null) in
        *'Open MPI'* | *OpenRTE* | *open-mpi*) echo openmpi ;;
        *HYDRA* | *'Intel(R) MPI'*) echo hydra ;;
    esac
}

# Of the program, which may stand behind commands that only start it.
gf_libraries() {
    case ${1##*/} in
        env | nice | ionice | nohup | setsid | stdbuf | time | timeout | taskset | numactl | chrt | valgrind | strace | perf) ;;
        *) set -- "$1" ;;
    esac
    for gf_word; do
        gf_word=$(command -v -- "$gf_word") && [ -f "$gf_word" ] && [ -x "$gf_word" ] && ldd "$gf_word"
    done 2>/dev/null
}

# Under another MPI's mpiexec, or none, each process would take itself for the only one, and succeed.
gf_choose_mpiexec() {
    case $(gf_libraries "$@") in
        *libopen-pal* | *libmpi.so.[24]0*) gf_needed=openmpi ;;
        *libmpich* | *libmpi.so.12*) gf_needed=hydra ;;
        *) gf_needed= ;;
    esac
    for gf_mpiexec in mpiexec ${gf_needed:+mpiexec.$gf_needed}; do
        command -v "$gf_mpiexec" >/dev/null || continue
        gf_kind=$(gf_kind_of "$gf_mpiexec")
        [ "$gf_needed" ] && [ "$gf_kind" ] && [ "$gf_kind" != "$gf_needed" ] || return 0
    done
    [ -z "$gf_needed" ] || gf_fail "$* is an MPI program, and the mpiexec of its MPI is not on PATH:" \
        "load that MPI, or name the site's launcher in cluster_launcher"
    return 1
}

# HOST:TASKS,... with the tasks dealt out in turn, since the job may have room for more.
gf_deal() {
    awk -v left="$gf_tasks" '
        NF { if (!($1 in room)) hosts[++count] = $1; room[$1] += $2 }
        END {
            for (before = -1; left && left != before;) {
                before = left
                for (i = 1; i <= count && left; i++) if (room[hosts[i]] >= given[i] + 0.999) { given[i]++; left-- }
            }
            if (left) exit 1
            for (i = 1; i <= count; i++) if (given[i]) list = list (list ? "," : "") hosts[i] ":" given[i]
            print list
        }'
}

gf_by_mpiexec() {
    set -- -n "$gf_tasks" sh -c "$gf_end_with_launcher$gf_rank" sh "$@"
    gf_hosts=
    if [ "$gf_is_one_node" ]; then
        gf_hosts=localhost:$gf_tasks
        # Inside the driver's own job, mpiexec would go by that job's nodes and tasks.
        [ "$gf_has_own_job" ] || unset SLURM_JOBID SLURM_JOB_ID SLURM_NODELIST PBS_JOBID PE_HOSTFILE LSB_JOBID
    elif gf_room=$(gf_list_hosts) && [ "$gf_room" ]; then
        gf_hosts=$(echo "$gf_room" | gf_deal) ||
            gf_fail "the job's nodes have no room for $gf_tasks tasks of $gf_threads threads"
    fi
    case $gf_kind in
        openmpi)
            # It would bind each task to one core, and the tasks of every job on the node to the same cores.
            set -- --bind-to none ${gf_hosts:+--host "$gf_hosts"} ${gf_is_one_node:+--oversubscribe} "$@"
            for gf_name in PATH LD_LIBRARY_PATH OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS; do
                printenv "$gf_name" >/dev/null && set -- -x "$gf_name" "$@"
            done
            [ "$(id -u)" != 0 ] || set -- --allow-run-as-root "$@"
            ;;
        # It would ask the scheduler for a node called localhost, and wait for ever.
        hydra) set -- ${gf_hosts:+-hosts "$gf_hosts"} ${gf_is_one_node:+-launcher fork} "$@" ;;
    esac
    exec "$gf_mpiexec" "$@"
}

gf_signal_tree() {
    for gf_child in $(pgrep -P "$2"); do gf_signal_tree "$1" "$gf_child"; done
    kill "-$1" "$2"
} 2>/dev/null

# The first failure ends the others, which may be waiting for it.
gf_side_by_side() {
    gf_pids= gf_next=0 gf_status=0 gf_patience=50
    while [ "$gf_next" -lt "$gf_tasks" ]; do
        GRIDFLOW_RANK=$gf_next "$@" &
        gf_pids="$gf_pids $!" gf_next=$((gf_next + 1))
    done
    while [ "$gf_pids" ]; do
        sleep 0.1
        gf_left= gf_before=$gf_status
        for gf_pid in $gf_pids; do
            if kill -0 "$gf_pid" 2>/dev/null; then
                gf_left="$gf_left $gf_pid"
            else
                wait "$gf_pid"
                gf_status=$((gf_status ? gf_status : $?))
            fi
        done
        gf_pids=$gf_left gf_patience=$((gf_patience - (gf_status > 0)))
        for gf_pid in $gf_pids; do
            [ "$gf_status" = "$gf_before" ] || gf_signal_tree TERM "$gf_pid"
            [ "$gf_patience" -gt 0 ] || gf_signal_tree KILL "$gf_pid"
        done
    done
    exit "$gf_status"
}

if gf_choose_mpiexec "$@"; then
    gf_by_mpiexec "$@"
elif [ "$gf_own_launcher" ]; then
    exec $gf_own_launcher sh -c "$gf_rank" sh "$@"
elif [ "$gf_is_one_node" ] || [ "$(gf_list_hosts | cut -d ' ' -f 1 | sort -u | wc -l)" -eq 1 ]; then
    gf_side_by_side "$@"
fi
gf_fail "nothing can start tasks on the job's other nodes: put an MPI's mpiexec on PATH, or set cluster_launcher"
