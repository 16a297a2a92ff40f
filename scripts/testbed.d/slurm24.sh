# slurm24   Slurm 24.11, set up as slurm is. Its clients need . "$TESTBED/slurm24/env"

slurm24_up() {
    local root=$TESTBED/debian13/slurm d=$TESTBED/slurm24 name plugins
    need munge mariadb-server
    from_debian13 slurm 'sbin/slurm.*|bin/s(acct|acctmgr|alloc|batch|cancel|control|diag|info|prio|queue|run|stat)' \
        slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin
    plugins=$root/usr/lib/$(uname -m)-linux-gnu/slurm-wlm

    # Only Slurm's own programs go on PATH: the others there cannot run on this host.
    mkdir -p "$root/path"
    for name in sacct sacctmgr salloc sbatch scancel scontrol sdiag sinfo sprio squeue srun sstat; do
        ln -sf "$root/usr/bin/$name" "$root/path"
    done
    for name in slurmctld slurmd slurmstepd; do ln -sf "$name-wlm" "$root/usr/sbin/$name"; done
    ln -sf "$root"/usr/sbin/{slurmctld,slurmdbd} "$root/path"
    printf '#!/bin/sh\nexec %s -d %s "$@"\n' "$root"/usr/sbin/{slurmd,slurmstepd} >"$root/path/slurmd"
    chmod 755 "$root/path/slurmd"

    PATH=$root/path:$PATH start_slurm "$d" $((PORT + 10)) "PluginDir=$plugins" PlugStackConfig=/dev/null
    echo "export SLURM_CONF=$d/slurm.conf PATH=$root/path:\$PATH" >"$d/env"
}

slurm24_down() { stop_slurm "$TESTBED/slurm24"; }
