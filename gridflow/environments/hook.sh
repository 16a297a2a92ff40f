# Runs $gridflow_hook, the activation that a manager has printed. It ignores a script that fails, so each gets a check.
# No function can do this: what a script declares would be local to it.
gridflow_checked=''
while IFS='' read -r gridflow_line; do
    gridflow_checked+=$gridflow_line$'\n'
    if [[ $gridflow_line == '. '* && $gridflow_line != */deactivate.d/* ]]; then
        gridflow_checked+="gridflow_check \$? ${gridflow_line#. }"$'\n'
    fi
done <<<"$gridflow_hook"
gridflow_check() {
    set +eu +o pipefail
    (($1 == 0)) || gridflow_fail "$2 ended with exit status $1"
}
eval "$gridflow_checked"
[[ -d $CONDA_PREFIX/conda-meta ]] || gridflow_fail 'it has no folder conda-meta, so it is no environment'
[[ $CONDA_PREFIX != *:* ]] || gridflow_fail 'the PATH cannot hold a folder with a colon in its name'
