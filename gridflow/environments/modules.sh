# Loads $gridflow_modules, and checks that they are loaded: `module` can exit 0 without having loaded anything.

# A job's shell is not a login shell, so `module` may be undefined. Or it may have come from the login node, and call
# a program that is elsewhere here. Such a function evaluates no text, and exits 0.
gridflow_has_module() {
    local gridflow_lost='No such file|no such file|not found|cannot execute|bad interpreter'
    gridflow_answer=$(export LC_ALL=C; module is-loaded gridflow-no-such-module 2>&1)
    gridflow_denies=$?
    [[ ! $gridflow_answer =~ $gridflow_lost ]]
}
gridflow_has_module || {
    for gridflow_init in "${MODULESHOME:-/nonexistent}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh \
        /usr/share/{modules,Modules,lmod/lmod}/init/bash ''; do
        [[ $gridflow_init ]] || gridflow_fail "this node has no working module command: $gridflow_answer"
        [[ -r $gridflow_init ]] && { . "$gridflow_init"; gridflow_has_module; } && break
    done
}

module load "${gridflow_modules[@]}"
gridflow_status=$?
set +eu
((gridflow_status == 0)) || gridflow_fail "module load ended with exit status $gridflow_status"

for gridflow_module in "${gridflow_modules[@]}"; do
    # A variant or a version can be a word of its own.
    [[ $gridflow_module == [+~@]* || $gridflow_module == *=* ]] && continue
    [[ :$LOADEDMODULES: == *:"${gridflow_module%/default}"[:/]* ]] && continue
    # Only the tool knows aliases and short versions. Environment Modules 3 says yes to any question.
    ((gridflow_denies)) && module is-loaded "$gridflow_module" && continue
    # Lmod's is-loaded knows neither, but the heading of `module show` is the file that the name stands for.
    [[ $(module show "$gridflow_module" 2>&1) =~ (^|$'\n')\ *(/[^:]+): ]] &&
        [[ :$_LMFILES_: == *:"${BASH_REMATCH[2]}":* ]] && continue
    gridflow_fail "$gridflow_module is not loaded after module load"
done
