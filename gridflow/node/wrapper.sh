# Runs one statement, or as many of a pack as it can claim. The gf_ variables come from the batch's own files.

set +eu -C
gf_variables=$gf_work/variables.$gf_element
gf_commands=() gf_outputs=() gf_is_second=''

# A requeue sends the same signal as a cancellation or the time limit. Only Slurm says which it is, in the job's log.
gf_may_be_requeued() {
    local log='' final='^[^ ]+( DUE TO TIME LIMIT)? \*'
    [[ $gf_signal ]] && [[ $gf_packed || ! -e $gf_work/$gf_element.stop ]] || return 1
    [[ -f /proc/$$/fd/2 ]] && log=$(command -p tail -c 4000 "/proc/$$/fd/2")
    if [[ $log == *'CANCELLED AT '* ]]; then
        [[ ! ${log##*CANCELLED AT } =~ $final ]]
    else
        ((gf_allocation == 0 || SECONDS + 1 < gf_allocation))
    fi
}

gf_clean_up() {
    local paths=(${gf_tmp:+"$gf_tmp"})
    [[ $gf_is_second ]] || gf_may_be_requeued || paths+=("$gf_variables")
    ((${#paths[@]} == 0)) || command -p rm -rf -- "${paths[@]}"
}

gf_signal='' gf_resumed='' gf_traps=0 gf_tmp='' gf_clock='' gf_longest=0 gf_count=0
for gf_name in HUP INT TERM USR1 USR2 XCPU; do
    trap "gf_signal=$gf_name; ((++gf_traps))" "$gf_name"
done
trap 'gf_resumed=1; ((++gf_traps))' CONT
trap gf_clean_up EXIT

unset gf_outer_tmp
# Under an inherited xtrace, stderr would show the values.
{ source "$gf_variables"; } 2>/dev/null
if [[ -z ${gf_outer_tmp+set} ]]; then
    # An element that comes too late, or comes again after its end, has nothing to run.
    [[ $gf_packed && -e $gf_work/drained && ! -e $gf_work/element.$gf_element ]] && exit 0
    [[ -z $gf_packed ]] && command -p grep -qsE '^withdrawn|conclusive=1' "$gf_work/$gf_element" && exit 0
    builtin echo "gridflow: cannot read the caller's variables in $gf_variables," \
        "which is removed when the job first ends: submit it again" >&2
    exit 1
fi

{ read -r gf_host </proc/sys/kernel/hostname; } 2>/dev/null || gf_host=$(command -p uname -n)
export HOSTNAME=$gf_host

# A pipe that never reaches its end: reading it is a sleep that a statement's figures cut short.
exec 9<> <(:)
/usr/bin/time -f %M -o /dev/fd/1 /bin/true &>/dev/null && gf_has_time=1 || gf_has_time=''

gf_read_clock() { gf_clock=${EPOCHREALTIME:-$(command -p date +%s.%N)}; }

gf_notify() { : >|"$gf_inbox/$gf_token.$1"; }

# A process whose parent has died is no descendant any more, but it still has the statement's environment.
gf_find_processes() {
    local pid generation=$gf_child
    gf_pids=()
    # With the variable, grep would find itself.
    for pid in $(GRIDFLOW_ATTEMPT='' command -p grep -lszxF "GRIDFLOW_ATTEMPT=$GRIDFLOW_ATTEMPT" /proc/[0-9]*/environ); do
        pid=${pid//[^0-9]/}
        gf_pids[pid]=$pid
    done
    while generation=$(command -p pgrep -d , -P "$generation"); do
        for pid in ${generation//,/ }; do gf_pids[pid]=$pid; done
    done
    unset "gf_pids[$gf_child]"
    ((${#gf_pids[@]}))
} 2>/dev/null

# Done within five seconds, since a scheduler may allow no more between its own TERM and KILL.
gf_end_processes() {
    local began=$SECONDS
    [[ -z $gf_signal ]] || ! gf_find_processes || command -p sleep 0.5
    gf_find_processes && kill -TERM "${gf_pids[@]}"
    while gf_find_processes && ((SECONDS - began < 4)); do command -p sleep 0.1; done
    gf_find_processes && kill -KILL "${gf_pids[@]}"
    kill -0 "$gf_child" && command -p sleep 0.1 && kill -KILL "$gf_child"
} 2>/dev/null

# This starts no process, since it runs often and in every job of a node.
gf_list_descendants() {
    local next=0 pid=$gf_child list children
    gf_pids=()
    while [[ $pid ]]; do
        for list in "/proc/$pid"/task/*/children; do
            children=()
            read -r -a children <"$list"
            gf_pids+=("${children[@]}")
        done
        pid=${gf_pids[next++]}
    done
}

# GNU time knows only the largest process, and a scheduler limits the sum, as of the two sides of a pipe.
gf_sample_memory() {
    local pid name amount rest rss=0 vmem=0
    if [[ -e /proc/$$/task/$$/children ]]; then gf_list_descendants; else gf_find_processes; fi
    for pid in "${gf_pids[@]}"; do
        while read -r name amount rest; do
            case $name in
                VmPeak:) ((vmem += amount)) ;;
                VmHWM:) ((rss += amount)); break ;;
            esac
        done <"/proc/$pid/status"
    done
    ((rss > gf_rss)) && gf_rss=$rss
    ((vmem > gf_vmem)) && gf_vmem=$vmem
} 2>/dev/null

# The statements of a pack share a folder for as long as they leave it empty, which saves two commands for each.
gf_prepare() {
    local left
    builtin cd -- "$gf_directory" || return
    if [[ $gf_tmp ]]; then
        shopt -s nullglob dotglob
        left=("$gf_tmp"/*)
        shopt -u nullglob dotglob
        [[ -d $gf_tmp ]] && ((${#left[@]} == 0)) && return
        command -p rm -rf -- "$gf_tmp"
    fi
    gf_tmp=$(gf_make_tmp) && export TMPDIR=$gf_tmp
}

gf_start() {
    local run=("$BASH" --norc -c "$gf_prelude${gf_commands[$1]}") log=$gf_logs/$1
    (
        trap - INT QUIT
        [[ -z $gf_has_time ]] ||
            exec /usr/bin/time -f '=%M %U %S|' -a -o /dev/fd/9 "${run[@]}" >|"$log.out" 2>|"$log.err" </dev/null
        TIMEFORMAT='=0 %U %S|'
        { time "${run[@]}" >|"$log.out" 2>|"$log.err" </dev/null 9>&-; } 2>&9
    ) &
    gf_child=$!
}

gf_watch() {
    local pauses=(0.05 0.05 0.1 0.2 0.3 0.3) turn=0 part began=$SECONDS traps
    # Most statements of a pack are over before they are worth a note or a sample.
    [[ $gf_packed && $gf_has_time ]] && pauses=(0.2 0.2 0.3 0.3)
    until IFS='' read -r -d '|' -t "${pauses[turn]:-1}" -u 9 part; do
        gf_figures+=$part
        ((turn++)) || gf_notify "$1"
        ((turn < 20 || turn % 5 == 0)) && gf_sample_memory
        if [[ $gf_packed ]]; then
            [[ -e $gf_work/$1.stop ]] && gf_for=stop
            ((gf_limit && SECONDS - began > gf_limit)) && gf_for='time'
        fi
        # At the time limit, Grid Engine kills this shell without a warning.
        [[ $SGE_JOB_SPOOL_DIR ]] && ((gf_allocation && SECONDS + 5 >= gf_allocation)) && [[ -e $gf_variables ]] &&
            command -p rm -f -- "$gf_variables"
        [[ -z $gf_signal$gf_for ]] || gf_end_processes
        kill -0 "$gf_child" 2>/dev/null && continue
        IFS='' read -r -d '|' -t 0.05 -u 9 part
        break
    done
    gf_figures+=$part
    # A trap makes wait return early, with a status that is not the statement's.
    until traps=$gf_traps; wait "$gf_child" 2>/dev/null; gf_status=$?; ((traps == gf_traps)); do :; done
    # Slurm sends CONT to every process before TERM, which the statement may get, and answer, before this shell does.
    [[ -z $gf_resumed || $gf_signal ]] || command -p sleep 1
    gf_resumed=''
    [[ -z $gf_signal ]] || gf_end_processes
    ((SECONDS - began > gf_longest)) && gf_longest=$((SECONDS - began))
}

gf_record() {
    local user='' system='' seen='' path outputs=()
    if [[ $gf_figures =~ =([0-9]+)\ ([0-9.,]+)\ ([0-9.,]+)$ ]]; then
        ((BASH_REMATCH[1] > gf_rss)) && gf_rss=${BASH_REMATCH[1]}
        user=${BASH_REMATCH[2]} system=${BASH_REMATCH[3]}
    fi
    # Before version 1.8, GNU time exits with the bare number of the signal.
    [[ $gf_figures == *signal* && $gf_figures =~ signal\ ([0-9]+) ]] && gf_status=$((128 + BASH_REMATCH[1]))
    gf_conclusive=1
    case $gf_status in 129 | 130 | 137 | 138 | 140 | 143 | 152) [[ $gf_for ]] || gf_conclusive=0 ;; esac
    [[ -z $gf_signal ]] || gf_conclusive=0
    [[ -z ${gf_outputs[$1]} ]] || eval "outputs=(${gf_outputs[$1]})"
    for path in "${outputs[@]}"; do
        [[ -e $path ]] && seen+=1 || seen+=0
    done
    gf_read_clock
    builtin echo "exit status=$gf_status conclusive=$gf_conclusive signal=$gf_signal for=$gf_for end=$gf_clock" \
        "user=$user system=$system rss=$gf_rss vmem=$gf_vmem outputs=$seen" >>"$gf_work/$1"
    gf_notify "$1"
}

gf_run() {
    gf_figures='' gf_for='' gf_rss=0 gf_vmem=0 gf_status=1
    ((++gf_count))
    export GRIDFLOW_ATTEMPT=$gf_token.$1
    if gf_prepare 2>|"$gf_logs/$1.err" && [[ -z $gf_signal ]]; then
        gf_start "$1"
        gf_watch "$1"
    fi
    # Removed before the result is out, so that a caller never finds it.
    [[ $gf_packed || -z $gf_tmp ]] || { command -p rm -rf -- "$gf_tmp"; gf_tmp=''; }
    gf_record "$1"
    # Ending the job here makes the scheduler's account of it an account of this statement.
    ((gf_conclusive)) && return
    # If the statement's killer was the scheduler, which may requeue the job, this shell's turn comes at once.
    [[ $gf_signal ]] || command -p sleep 1
    exit "$((gf_status ? gf_status : 143))"
}

# Comes before the claim, so that a statement which cannot be read is left for another job.
gf_load() {
    local file=$gf_work/statements.$(($1 / gf_per_file))
    [[ ${gf_commands[$1]+set} ]] && return
    gf_commands=() gf_outputs=()
    builtin source "$file" && [[ ${gf_commands[$1]+set} ]] && return
    builtin echo "gridflow: cannot read $file on $gf_host" >&2
    exit 1
}

# Under noclobber the redirection is an exclusive create, which is atomic on NFS.
gf_claim() {
    gf_read_clock
    builtin printf '%s %s\nrun host=%s start=%s\n' "$gf_job" "$gf_element" "$gf_host" "$gf_clock" >"$gf_work/$1"
} 2>/dev/null

# A requeued job takes up its own claim again, unless the statement had ended or the driver has given up on it.
gf_reclaim() {
    { mapfile -t gf_lines <"$gf_work/$1"; } 2>/dev/null || return
    [[ ${gf_lines[0]} == "$gf_job $gf_element" && ${gf_lines[*]} != *conclusive=1* && ! -e $gf_work/$1.stop ]] || return
    gf_load "$1"
    gf_read_clock
    { builtin echo "run host=$gf_host start=$gf_clock" >>"$gf_work/$1"; } 2>/dev/null
}

gf_has_room() {
    local need=$((gf_limit ? gf_limit + 10 : 2 * gf_longest))
    ((gf_limit || need > gf_allocation / 2)) || need=$((gf_allocation / 2))
    [[ -z $gf_signal ]] && ((gf_count == 0 || gf_count < gf_most && SECONDS + need <= gf_allocation))
}

gf_run_pack() {
    local step position misses=0
    if ! { : >"$gf_work/element.$gf_element"; } 2>/dev/null; then
        for ((position = 0; position < gf_size; position++)); do
            gf_reclaim "$position" && gf_run "$position"
        done
    fi
    # Each allocation starts at its own place, so that they seldom reach for the same statement.
    for ((step = 0; step < gf_size; step++)); do
        position=$(((gf_element * gf_size / gf_elements + step) % gf_size))
        if [[ -e $gf_work/$position ]]; then
            ((misses++ % 64)) || [[ ! -e $gf_work/drained ]] || return
            continue
        fi
        gf_has_room && [[ -d $gf_work ]] || return
        gf_load "$position"
        gf_claim "$position" && gf_run "$position"
    done
    { : >"$gf_work/drained"; } 2>/dev/null && gf_remove_spare_variables
}

# The allocations that have not started have nothing left to claim, and may be cancelled before they can clean up.
gf_remove_spare_variables() {
    local element
    for ((element = 0; element < gf_elements; element++)); do
        [[ -e $gf_work/element.$element ]] || builtin printf '%s\0' "$gf_work/variables.$element"
    done | command -p xargs -0 rm -f --
}

SECONDS=0
if [[ $gf_packed ]]; then
    gf_run_pack
    exit 0
fi
gf_load "$gf_element"
if ! gf_claim "$gf_element" && ! gf_reclaim "$gf_element"; then
    # After a lost reply two jobs can have one statement, and the one with the claim still needs the variables.
    [[ ${gf_lines[0]} == *' '* && ${gf_lines[0]} != "$gf_job $gf_element" ]] && gf_is_second=1
    [[ -s $gf_work/$gf_element ]] && exit 0
    builtin echo "gridflow: cannot write to $gf_work on $gf_host" >&2
    exit 1
fi
gf_run "$gf_element"
# Grid Engine reads 99 as "requeue" and 100 as "hold in the error state".
exit "$((gf_status == 99 || gf_status == 100 ? 1 : gf_status))"
