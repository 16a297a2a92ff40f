# Gives the statement the caller's variables, but none in the place of one that the scheduler has set for the job.
#
#   gf_usual  what the scheduler may have passed on already
#   gf_spare  given only if the job lacks them
#   gf_own    gridflow's additions
#   gf_odd    exported functions, and other names that bash cannot assign to
#   gf_late   names that mean something to this shell, which only the statement's shell is given
#   gf_stray  the names that gridflow sets for the submit command's own sake

gf_fill_in() {
    local gf_pair
    for gf_pair; do [[ -v ${gf_pair%%=*} ]] || export "$gf_pair"; done
}

# $1 lists what the scheduler has set, with a line break or a NUL after each.
gf_export_unassigned() {
    local gf_pair='' gf_assigned=''
    [[ -r $1 ]] && while IFS= read -r -d '' gf_pair || [[ $gf_pair ]]; do gf_assigned+=$'\n'$gf_pair; done <"$1"
    for gf_pair in "${gf_usual[@]}"; do
        case ${gf_pair%%=*} in
            # The scheduler's values of these are only its idea of a login.
            PATH | LD_LIBRARY_PATH | MANPATH | HOME | SHELL | USER | LOGNAME | TERM | TZ) ;;
            *) [[ $gf_assigned == *$'\n'"${gf_pair%%=*}="* ]] && continue ;;
        esac
        export "$gf_pair"
    done
}

# Under an inherited xtrace, stderr would show the values.
gf_load_variables() {
    local gf_sent=(${GRIDFLOW_SENT-}) gf_has_variables=''
    source "$gf_variables"
    [[ $gf_has_variables ]] || return
    unset GRIDFLOW_SENT "${gf_sent[@]:1}" "${gf_stray[@]}"
    export -n SHELLOPTS BASHOPTS
    case ${gf_copies_variables:+copied-from-}${gf_sent[0]} in
        copied-from-caller) gf_odd=() ;;
        copied-from-library) gf_fill_in "${gf_usual[@]}" ;;
        # Where the site passes all variables on by default, its list of them tells nothing.
        caller) gf_export_unassigned ;;
        *) gf_export_unassigned "$gf_assigned_file" ;;
    esac
    gf_fill_in "${gf_spare[@]}"
    ((${#gf_own[@]} == 0)) || export "${gf_own[@]}"
    gf_outer_tmp=${TMPDIR-}
} 2>/dev/null
