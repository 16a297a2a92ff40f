# What every activation ends with.
set +eu +o pipefail
[ "$PWD" = "$gridflow_folder" ] || cd -- "$gridflow_folder" || gridflow_fail 'the working directory has gone'
if [ "$gridflow_level" ]; then
    # In a subshell, a trap that a script has left still cleans up, but its `exit 0` is not the statement's.
    for gridflow_event in EXIT ERR; do
        eval "set -- $(trap -p "$gridflow_event")"
        [ -z "$3" ] || trap "$(printf '(eval %q) || :' "$3")" "$gridflow_event"
    done
    trap - DEBUG
    case $gridflow_flags in *T*) ;; *) set +T ;; esac
fi
set --
