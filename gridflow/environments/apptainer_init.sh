# The first process of an Apptainer container. $0 is the statement, and the arguments are the job's own variables.

# Python and R would find the host's packages in the mounted home folder.
export PYTHONNOUSERSITE="${PYTHONNOUSERSITE-1}" R_LIBS_USER="${R_LIBS_USER-NULL}" "$@"

# The statement's processes are the job's, and get its signals directly. Apptainer passes each on once more, to this
# process. The statement's shell would die of a SIGUSR1 that was meant for its child.
trap : HUP INT TERM USR1 USR2 XCPU
if command -v bash >/dev/null 2>&1; then bash -c "$0"; else sh -c "$0"; fi
exit
