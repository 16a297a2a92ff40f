# slurm     node1 and node2, accounting, partitions main and short (10 minutes), account lab01, two stand-in GPUs on node1

slurm_env() { echo "export SLURM_CONF=$TESTBED/slurm/slurm.conf"; }

slurm_up() {
    need slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin munge mariadb-server
    start_slurm "$TESTBED/slurm" "$PORT"
}

slurm_down() { stop_slurm "$TESTBED/slurm"; }

nodes_idle() { [ "$(sinfo -h -p main -o %T)" = idle ]; }

# start_slurm FOLDER PORT [SETTING ...]: the Slurm that is first on PATH, on four ports.
start_slurm() {
    local d=$1 port=$2; shift 2
    local -x SLURM_CONF=$d/slurm.conf
    alive "$d/slurmd.pid" && return
    rm -rf "$d"; mkdir -p "$d"/{state,spool,node2/spool}

    (umask 077; head -c 128 /dev/urandom >"$d/munge.key")
    munged --force --key-file="$d/munge.key" --socket="$d/munge.sock" --pid-file="$d/munged.pid" \
        --log-file="$d/munged.log" --seed-file="$d/munged.seed"
    start_accounting "$d" "$port"

    cat >"$d/slurm.conf" <<END
ClusterName=testbed
SlurmctldHost=$HOST(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
SlurmUser=root
AuthInfo=socket=$d/munge.sock
StateSaveLocation=$d/state
SlurmdSpoolDir=$d/spool
SlurmctldPidFile=$d/slurmctld.pid
SlurmdPidFile=$d/slurmd.pid
SlurmctldLogFile=$d/slurmctld.log
SlurmdLogFile=$d/slurmd.log
DebugFlags=NO_CONF_HASH
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
MaxJobCount=100000
MaxArraySize=1001
HealthCheckProgram=$d/resume
HealthCheckInterval=10
ReturnToService=2
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((port + 2))
AccountingStoragePass=$d/munge.sock
AccountingStorageEnforce=associations,limits,qos
GresTypes=gpu,lscratch
NodeName=node1 NodeHostname=$HOST NodeAddr=127.0.0.1 CPUs=$((SLOTS - SLOTS / 2)) RealMemory=262144 Gres=gpu:a100:2,lscratch:100
NodeName=node2 NodeHostname=node2 NodeAddr=127.0.0.2 CPUs=$((SLOTS / 2)) RealMemory=262144
PartitionName=main Nodes=node[1-2] Default=YES MaxTime=7-00:00:00 State=UP
PartitionName=short Nodes=node[1-2] MaxTime=00:10:00 State=UP
END
    printf '%s\n' "$@" >>"$d/slurm.conf"
    sed -n '/^PluginDir=/p' "$d/slurm.conf" >>"$d/slurmdbd.conf"
    # Slurm 22.05 uses cgroups only when told to, and does not know this value.
    [[ $(sinfo --version) == *22.05* ]] || echo CgroupPlugin=disabled | tee "$d"/{,node2/}cgroup.conf >/dev/null
    # The GPUs' devices are stand-ins.
    printf 'NodeName=node1 %s\n' "Name=gpu Type=a100 File=/dev/tty[0-1]" "Name=lscratch Count=100 Flags=CountOnly" >"$d/gres.conf"
    # A second slurmd would end the one that it finds in its pid file.
    sed "/^Slurmd/s|=$d/|=$d/node2/|" "$d/slurm.conf" >"$d/node2/slurm.conf"
    cp "$d/gres.conf" "$d/node2"
    # A job that is cancelled just as it starts can hang in slurmstepd, and Slurm then drains the node.
    printf '%s\n' '#!/bin/sh' "export SLURM_CONF=$d/slurm.conf PATH=$(dirname "$(command -v sinfo)"):/usr/bin:/bin" \
        'if sinfo -h -R -n "$SLURMD_NODENAME" -o %E | grep -q "Kill task"; then' \
        '    scontrol update NodeName="$SLURMD_NODENAME" State=RESUME' 'fi' >"$d/resume"
    chmod 755 "$d/resume"

    slurmdbd
    until_ok sacctmgr -i add cluster testbed
    sacctmgr -i add account lab01 >/dev/null
    sacctmgr -i add user "root,$ORDINARY_USER" account=lab01 >/dev/null
    slurmctld -c
    slurmd -N node1
    # slurmd and srun listen on the address of their host's name. But a node calls srun back at the address that its
    # request came from, which on loopback is always 127.0.0.1.
    sed 's/.* node2$/127.0.0.2 node2/' "$TESTBED/hosts" >"$d/node2/hosts"
    HOSTS=$d/node2/hosts SLURM_CONF=$d/node2/slurm.conf on_host node2 slurmd -N node2
    until_ok nodes_idle
    cat "$TESTBED/hosts" >"$d/node2/hosts"
}

start_accounting() {
    local d=$1 port=$2 password
    mariadb-install-db --no-defaults --user=root --datadir="$d/db" --skip-test-db >"$d/db.log" 2>&1
    setsid -f mariadbd --no-defaults --user=root --datadir="$d/db" --socket="$d/db.sock" --pid-file="$d/db.pid" \
        --bind-address=127.0.0.1 --port=$((port + 3)) --innodb-flush-log-at-trx-commit=0 >>"$d/db.log" 2>&1
    until_ok mariadb --no-defaults -S "$d/db.sock" -e 'select 1'
    password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
    mariadb --no-defaults -S "$d/db.sock" -e "create user slurm@'127.0.0.1' identified by '$password';
        grant all on slurm_acct_db.* to slurm@'127.0.0.1'"

    (umask 077; cat >"$d/slurmdbd.conf") <<END
AuthInfo=socket=$d/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=$((port + 2))
SlurmUser=root
PidFile=$d/slurmdbd.pid
LogFile=$d/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((port + 3))
StorageUser=slurm
StoragePass=$password
END
}

stop_slurm() { stop "$1"/{node2/slurmd,slurmd,slurmctld,slurmdbd,db,munged}.pid; rm -rf "$1"; }
