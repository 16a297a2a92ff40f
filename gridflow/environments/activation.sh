# What every activation starts with. It runs in the statement's own shell, so no manager's process stands between the
# statement and its logs or signals. $gridflow_title names the environment. A venv may have only a POSIX shell.
gridflow_fail() {
    printf 'gridflow: could not %s: %s\n' "$gridflow_title" "$1" >&2
    # The quotes keep the trap below from taking this for a script's exit.
    command 'exit' "${2-1}"
}

# An `exit 0` in a sourced script would pass for the statement's success. A trap on EXIT would catch it too, but from
# then on bash would look as if it handled SIGUSR1, and still die of it.
gridflow_level=${BASH_SUBSHELL-} gridflow_folder=$PWD gridflow_flags=$-
[ -z "$gridflow_level" ] || eval 'exit() {
    set -- "${1-$?}"
    [[ $BASH_SUBSHELL == "$gridflow_level" ]] && gridflow_fail "a script called exit $1"
    builtin exit "$1"
}'
# So would an `exec bash`. A function of that name would undo the redirections of a plain `exec 3>log`.
gridflow_ending='^([[:alnum:]_]+=("[^"]*"|'"'[^']*'|[^ '"'"(`])* )*'
gridflow_ending="$gridflow_ending"'((builtin |command )?exec [^0-9<>{&]|(builtin|command) exit( |$)|set -([a-zA-Z]*n|o noexec))'
[ -z "$gridflow_level" ] || {
    set -T
    # The subshell spares the script's BASH_REMATCH, and the glob spares most commands the subshell.
    trap '[[ $BASH_SUBSHELL != "$gridflow_level" || $BASH_COMMAND != *ex[ei][ct]* && $BASH_COMMAND != set* ]] ||
        { gridflow_next=$BASH_COMMAND; ([[ ! $gridflow_next =~ $gridflow_ending ]]); } ||
        gridflow_fail "a script called $gridflow_next"' DEBUG
}
