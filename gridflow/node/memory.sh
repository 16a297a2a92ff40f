# The statement's peak memory, and whether the kernel killed any of its processes for want of it.

# This starts no process, since it runs often and in every job of a node.
gf_list_descendants() {
    local gf_next=0 gf_pid=$gf_keeper_pid gf_list gf_children
    gf_pids=()
    while [[ $gf_pid ]]; do
        for gf_list in "/proc/$gf_pid"/task/*/children; do
            gf_children=()
            read -r -a gf_children <"$gf_list"
            gf_pids+=("${gf_children[@]}")
        done
        gf_pid=${gf_pids[gf_next++]}
    done
}

# GNU time knows only the largest process, and a scheduler limits the sum, as of the two sides of a pipe.
gf_sample_memory() {
    local gf_pid gf_about gf_rss_now=0 gf_vmem_now=0
    if [[ -e /proc/$$/task/$$/children ]]; then gf_list_descendants; else gf_find_processes; fi
    for gf_pid in "${gf_pids[@]}"; do
        gf_read_about "$gf_pid" || continue
        [[ $gf_about =~ VmPeak:[^0-9]*([0-9]+) ]] && ((gf_vmem_now += BASH_REMATCH[1]))
        [[ $gf_about =~ VmHWM:[^0-9]*([0-9]+) ]] && ((gf_rss_now += BASH_REMATCH[1]))
    done
    ((gf_rss_now > gf_rss)) && gf_rss=$gf_rss_now
    ((gf_vmem_now > gf_vmem)) && gf_vmem=$gf_vmem_now
} 2>/dev/null

# Without a limit the cgroup is a daemon's, and its count is of all the jobs on the node.
gf_find_kill_count() {
    local gf_id gf_controllers gf_path gf_own gf_root=/sys/fs/cgroup gf_names=(memory.events memory.max) gf_file='' gf_most
    while IFS=: read -r gf_id gf_controllers gf_path; do
        [[ $gf_id == 0 ]] && gf_own=$gf_path
        [[ ,$gf_controllers, == *,memory,* ]] || continue
        gf_own=$gf_path gf_root+=/memory gf_names=(memory.oom_control memory.limit_in_bytes)
        break
    done </proc/$$/cgroup
    gf_path=$gf_root${gf_own%/}
    while [[ $gf_path == "$gf_root"* ]]; do
        [[ -z $gf_file && -r $gf_path/${gf_names[0]} ]] && gf_file=$gf_path/${gf_names[0]}
        # No limit reads "max", or in version 1 as a number of 19 digits.
        read -r gf_most <"$gf_path/${gf_names[1]}" && [[ $gf_most =~ ^[0-9]{1,18}$ ]] && gf_kill_count=$gf_file && return
        gf_path=${gf_path%/*}
    done
} 2>/dev/null

gf_count_kills() {
    local gf_lines
    [[ $gf_kill_count ]] && mapfile gf_lines <"$gf_kill_count" && [[ ${gf_lines[*]} =~ oom_kill\ ([0-9]+) ]] &&
        gf_kills=${BASH_REMATCH[1]}
} 2>/dev/null
