# The host's side of a Docker container, which is a child of the daemon and not one of the job's processes.

# Docker takes the host's numbers or UUIDs. In a job that is confined to its GPUs, CUDA_VISIBLE_DEVICES counts from 0.
# $1 is the variable in which Grid Engine lists them.
gridflow_add_gpus() {
    local gridflow_ids gridflow_line
    if [[ $CUDA_VISIBLE_DEVICES == GPU-* || $CUDA_VISIBLE_DEVICES == MIG-* ]]; then
        gridflow_ids=$CUDA_VISIBLE_DEVICES
    elif [[ -s $PBS_GPUFILE ]]; then
        # Torque writes a line such as node7-gpu1 for each.
        while read -r gridflow_line || [[ $gridflow_line ]]; do
            gridflow_ids+=${gridflow_ids:+,}${gridflow_line##*-gpu}
        done <"$PBS_GPUFILE"
    else
        gridflow_ids=${SLURM_STEP_GPUS:-${SLURM_JOB_GPUS:-${CUDA_VISIBLE_DEVICES_ORIG:-${_CONDOR_AssignedGPUs//CUDA/}}}}
        # A site names the members of its resource map as it likes.
        gridflow_line=${!1//gpu/}
        [[ -z $gridflow_ids && $gridflow_line =~ ^[0-9\ ]+$ ]] && gridflow_ids=${gridflow_line// /,}
        gridflow_ids=${gridflow_ids:-$CUDA_VISIBLE_DEVICES}
    fi
    gridflow_options+=(--gpus "\"${gridflow_ids:+device=}${gridflow_ids:-all}\"")
}

gridflow_stop() {
    ((++gridflow_traps))
    [[ $gridflow_client ]] || exit 143
    # There is no container yet while the image is pulled.
    docker kill --signal "$1" "$gridflow_container" >/dev/null 2>&1 || kill "$gridflow_client" 2>/dev/null
}

gridflow_run() {
    gridflow_container=gridflow-$$-$RANDOM$RANDOM$RANDOM gridflow_client='' gridflow_traps=0
    # The container's stdin has one line, and ends only when the client dies. Its first process then kills the rest.
    gridflow_pipe=$(command -p mktemp -d) && command -p mkfifo "$gridflow_pipe/in" || exit
    exec 8<>"$gridflow_pipe/in" && command -p rm -r -- "$gridflow_pipe" && echo >&8 || exit
    trap 'trap "" TERM; docker rm --force "$gridflow_container" >/dev/null 2>&1' EXIT
    for gridflow_name in HUP INT TERM; do trap "gridflow_stop $gridflow_name" "$gridflow_name"; done
    # The job's wrapper sends these to the topmost process that handles them. That is the client, which passes them on.
    trap '' USR1 USR2 XCPU
    (trap - USR1 USR2 XCPU; exec docker run --rm --interactive --name "$gridflow_container" "$@") <&8 8<&- &
    gridflow_client=$!
    # A trap makes wait return early, with a status that is not the client's.
    until
        gridflow_seen=$gridflow_traps
        wait "$gridflow_client"
        gridflow_status=$?
        ((gridflow_seen == gridflow_traps))
    do :; done
    exit "$gridflow_status"
}

[[ $TMPDIR ]] && gridflow_options+=(-e TMPDIR)
[[ $GRIDFLOW_LAUNCH ]] && gridflow_options+=(-e GRIDFLOW_LAUNCH)
for gridflow_name in $(compgen -e -X '!*_THREADS'); do gridflow_options+=(-e "$gridflow_name"); done
