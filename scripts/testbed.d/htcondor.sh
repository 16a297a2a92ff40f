# htcondor  HTCondor 23.9: a personal pool of one machine, with two stand-in GPUs. Its clients need . "$TESTBED/htcondor/env"

# HTCondor takes no jobs from root, so the pool and its clients run as the ordinary user. They keep root's right to
# every file, since the tests' folders are root's.
AS_POOL_OWNER="setpriv --reuid $ORDINARY_USER --regid $(id -g $ORDINARY_USER) --clear-groups --securebits +no_setuid_fixup \
--inh-caps +dac_override,+fowner --ambient-caps +dac_override,+fowner"

htcondor_up() {
    local root=$TESTBED/debian13/condor d=$TESTBED/htcondor name
    from_debian13 condor 's?bin/condor_.*|libexec/condor/condor_.*' condor
    alive "$d/master.pid" && return
    rm -rf "$d"; mkdir -p "$d"/{bin,log,lock,run,spool,spool2,execute}
    chown "$ORDINARY_USER" "$d"/{log,lock,run,spool,spool2,execute}

    for name in config_val continue history hold q qedit release reschedule rm status submit suspend vacate_job version; do
        printf '%s\n' '#!/bin/bash' "((EUID)) || exec $AS_POOL_OWNER $root/usr/bin/condor_$name \"\$@\"" \
            "exec $root/usr/bin/condor_$name \"\$@\"" >"$d/bin/condor_$name"
    done
    # What condor_gpu_discovery would print.
    cat >"$d/gpus" <<'END'
#!/bin/sh
echo 'DetectedGPUs="GPU-aaaa0000, GPU-bbbb1111"'
echo 'GPU_aaaa0000=[ id="GPU-aaaa0000"; DeviceName="NVIDIA A100-SXM4-40GB"; Capability=8.0; GlobalMemoryMb=40337; ]'
echo 'GPU_bbbb1111=[ id="GPU-bbbb1111"; DeviceName="NVIDIA A100-SXM4-40GB"; Capability=8.0; GlobalMemoryMb=40337; ]'
END
    chmod 755 "$d"/bin/* "$d/gpus"

    cat >"$d/condor_config" <<END
RELEASE_DIR = $root/usr
LIBEXEC = $root/usr/libexec/condor
LOCAL_DIR = $d
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
LOG = $d/log
LOCK = $d/lock
RUN = $d/run
SPOOL = $d/spool
EXECUTE = $d/execute
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD SECOND_SCHEDD
SCHEDD_NAME = first@testbed
JOB_DEFAULT_REQUESTMEMORY = 500 * RequestCpus

# A second access point, whose queue takes 4 jobs. _CONDOR_SCHEDD_HOST=second@testbed points the clients at it.
SECOND_SCHEDD = \$(SCHEDD)
SECOND_SCHEDD_ARGS = -local-name SECOND
SECOND.SCHEDD_NAME = second@testbed
SECOND.SCHEDD_LOG = $d/log/SecondLog
SECOND.SPOOL = $d/spool2
SECOND.MAX_JOBS_PER_OWNER = 4
DC_DAEMON_LIST = + SECOND_SCHEDD

NO_DNS = True
DEFAULT_DOMAIN_NAME = testbed
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:$((PORT + 20))
SHARED_PORT_PORT = $((PORT + 20))
UID_DOMAIN = testbed
FILESYSTEM_DOMAIN = testbed
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = $ORDINARY_USER@*, condor@*
ALLOW_DAEMON = \$(ALLOW_WRITE)
ALLOW_NEGOTIATOR = \$(ALLOW_WRITE)
ALLOW_ADMINISTRATOR = \$(ALLOW_WRITE)
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
SENDMAIL = /bin/true

# Nothing of the machine is changed or probed.
BASE_CGROUP =
ENABLE_KERNEL_TUNING = False
DISCARD_SESSION_KEYRING_ON_STARTUP = False
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = False
DOCKER =
SINGULARITY =
JAVA =
PREEN =
FILETRANSFER_PLUGINS =

NUM_CPUS = $SLOTS
MEMORY = 262144
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = True
MACHINE_RESOURCE_INVENTORY_GPUs = $d/gpus
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES=/CUDA//
ENVIRONMENT_VALUE_FOR_UnAssignedGPUs = 10000
# Without cgroups, only a policy enforces memory.
use POLICY : Hold_If_Memory_Exceeded

# A job that took over an earlier one's slot would have that slot's memory and CPUs.
CLAIM_WORKLIFE = 0
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 3
SCHEDD_MIN_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 2
POLLING_INTERVAL = 1
UPDATE_INTERVAL = 5
STARTER_INITIAL_UPDATE_INTERVAL = 2
STARTER_UPDATE_INTERVAL = 2
PID_SNAPSHOT_INTERVAL = 2
SHADOW_QUEUE_UPDATE_INTERVAL = 5
MAX_JOBS_PER_SUBMISSION = 1001
SUBMIT_REQUIREMENT_NAMES = Group
SUBMIT_REQUIREMENT_Group = AcctGroup =!= "closed"
SUBMIT_REQUIREMENT_Group_REASON = "That group takes no jobs."
END
    echo "export CONDOR_CONFIG=$d/condor_config PATH=$d/bin:\$PATH" >"$d/env"
    # The pool sees no cgroups, so it cannot change them.
    daemon "$d/master" env --default-signal PATH=/usr/bin:/bin CONDOR_CONFIG="$d/condor_config" unshare --mount --propagation slave \
        sh -c 'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"' sh $AS_POOL_OWNER "$root/usr/sbin/condor_master" -f
    until_ok pool_is_ready "$d"
}

pool_is_ready() (
    . "$1/env"
    condor_q && [ "$(condor_status -af Name)" ] && [ "$(condor_status -schedd -af Name | wc -l)" = 2 ]
)

htcondor_down() {
    # QUIT is the fast shutdown, which waits for no job.
    if alive "$TESTBED/htcondor/master.pid"; then kill -QUIT "$(cat "$TESTBED/htcondor/master.pid")"; fi
    stop "$TESTBED/htcondor/master.pid"
    rm -rf "$TESTBED/htcondor"
}
