# sge       queue main.q, parallel environment smp, resource gpu, libdrmaa

sge_env() {
    echo "export SGE_ROOT=$TESTBED/sge SGE_CELL=default SGE_QMASTER_PORT=$((PORT + 4)) SGE_EXECD_PORT=$((PORT + 5))"
    echo "export DRMAA_LIBRARY_PATH=/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0"
}

queue_ready() { qstat -f | grep main.q@ | grep -qv -- -NA-; }

sge_up() {
    need gridengine-master gridengine-exec gridengine-client gridengine-drmaa1.0
    local d=$TESTBED/sge
    qconf -sql >/dev/null 2>&1 && return
    rm -rf "$d"; mkdir -p "$d"/{default/common,spooldb,qmaster/job_scripts,execd}
    ln -s /var/lib/gridengine/{bin,lib,util,utilbin} "$d"
    sed -e "s|^admin_user.*|admin_user none|" -e "s|^spooling_params.*|spooling_params $d/spooldb|" \
        -e "s|^qmaster_spool_dir.*|qmaster_spool_dir $d/qmaster|" \
        /usr/share/gridengine/default-bootstrap >"$d/default/common/bootstrap"
    echo localhost >"$d/default/common/act_qmaster"
    echo "localhost $(hostname) $HOST login2" >"$d/default/common/host_aliases"
    /usr/share/gridengine/scripts/init_cluster "$d" default "$d/spooldb" root >"$d/init.log"
    /usr/lib/gridengine/sge_qmaster
    until_ok qconf -sh

    # No login shells: a profile can be slow, or take a lock that a killed job never frees.
    {
        qconf -sconf | sed -e 1d -e "s|^execd_spool_dir.*|execd_spool_dir $d/execd|" -e 's/^\(min_[ug]id\).*/\1 0/' \
            -e 's|^mailer.*|mailer /bin/true|' -e 's/^login_shells.*/login_shells none/' \
            -e 's/^gid_range.*/gid_range 60000-62000/' -e 's/^load_report_time.*/load_report_time 00:00:05/' \
            -e 's/^reporting_params */&accounting_flush_time=00:00:00 /' >"$d/global"
        qconf -Mconf "$d/global"
        qconf -ssconf | sed -e 's/^schedule_interval.*/schedule_interval 0:0:1/' \
            -e 's/^\(flush_\(submit\|finish\)_sec\).*/\1 1/' -e 's/^job_load_adjustments.*/job_load_adjustments NONE/' >"$d/sched"
        qconf -Msconf "$d/sched"
        { qconf -sc; echo "gpu gpu INT <= YES JOB 0 0"; } >"$d/complexes"
        qconf -Mc "$d/complexes"
        printf '%s\n' "pe_name smp" "slots 9999" "user_lists NONE" "xuser_lists NONE" "start_proc_args NONE" \
            "stop_proc_args NONE" 'allocation_rule $pe_slots' "control_slaves FALSE" "job_is_first_task TRUE" \
            "urgency_slots min" "accounting_summary FALSE" "qsort_args NONE" >"$d/pe"
        qconf -Ap "$d/pe"
        qconf -as localhost
        qconf -sq | sed -e 's/^qname.*/qname main.q/' -e 's/^hostlist.*/hostlist localhost/' -e "s/^slots.*/slots $SLOTS/" \
            -e 's/^pe_list.*/pe_list smp/' -e 's/^load_thresholds.*/load_thresholds NONE/' >"$d/queue"
        qconf -Aq "$d/queue"
        /usr/lib/gridengine/sge_execd
        until_ok queue_ready
        qconf -mattr exechost complex_values gpu=2 localhost
    } >>"$d/init.log" 2>&1
}

sge_down() { stop "$TESTBED"/sge/{execd/*/execd,qmaster/qmaster}.pid; rm -rf "$TESTBED/sge"; }
