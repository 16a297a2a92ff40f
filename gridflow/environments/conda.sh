# Asks the first of $gridflow_managers that this node has how to activate $gridflow_wanted, a name or a folder.
gridflow_flag=-n
[[ $gridflow_wanted == /* ]] && gridflow_flag=-p
# A shell's start-up file often defines the manager as a function, and leaves only a variable to say where it is.
for gridflow_manager in "${gridflow_managers[@]}" "$CONDA_EXE" "$MAMBA_EXE"; do
    gridflow_manager=$(type -P -- "$gridflow_manager") && break
done
[[ $gridflow_manager ]] || gridflow_fail 'none of conda, mamba and micromamba is on the PATH' 127
# mamba 1 leaves activation to the conda that it is installed with.
if [[ ${gridflow_manager##*/} == mamba && $("$gridflow_manager" --version) == *'conda '[0-9]* ]]; then
    gridflow_manager=$(command -p readlink -f -- "$gridflow_manager")
    gridflow_manager=$(type -P -- "${gridflow_manager%/*}/conda" || type -P conda)
fi
if [[ ${gridflow_manager##*/} == *conda* ]]; then
    gridflow_hook=$("$gridflow_manager" shell.posix activate "$gridflow_wanted")
else
    gridflow_hook=$("$gridflow_manager" shell activate --shell bash "$gridflow_flag" "$gridflow_wanted")
fi || gridflow_fail "${gridflow_manager:-conda} ended with exit status $?"
