# Apptainer's part of the container's first process. The arguments after the statement are the job's own variables.

# Python and R would find the host's packages in the mounted home folder.
gridflow_export() {
    shift
    export PYTHONNOUSERSITE="${PYTHONNOUSERSITE-1}" R_LIBS_USER="${R_LIBS_USER-NULL}" "$@"
}
gridflow_export "$@"

# The container's processes are the job's, so a signal to the whole job reaches them by itself. It also ends this one.
gridflow_start_witness() {
    (trap - INT; exec sleep 2000000000) >/dev/null 2>&1 &
    gridflow_spared=$!
}
gridflow_is_news() {
    sleep 0.3
    kill -0 "$gridflow_spared" || { gridflow_start_witness; false; }
}
gridflow_start_witness
