# Apptainer passes on all variables. These would make the image's interpreters load what is installed on the host.
# The image's own values then stand, and APPTAINERENV_NAME still sets one.
gridflow_program=$(type -P apptainer || type -P singularity) || {
    echo 'gridflow: neither apptainer nor singularity is on the PATH' >&2
    exit 127
}
unset -v PYTHON{PATH,HOME,USERBASE,STARTUP,EXECUTABLE,PLATLIBDIR} VIRTUAL_ENV{,_PROMPT} \
    R_{HOME,LIBS,LIBS_USER,LIBS_SITE,ENVIRON,ENVIRON_USER,PROFILE,PROFILE_USER} \
    PERL{5LIB,LIB,5OPT,_LOCAL_LIB_ROOT,_MB_OPT,_MM_OPT} RUBY{LIB,OPT} GEM_{HOME,PATH} NODE_PATH \
    JAVA_{HOME,LD_LIBRARY_PATH} CLASSPATH JULIA_{DEPOT_PATH,LOAD_PATH,PROJECT} LUA_{PATH,CPATH} TCLLIBPATH \
    GDAL_{DATA,DRIVER_PATH} PROJ_{DATA,LIB} LD_PRELOAD BASH_ENV \
    "${!CONDA_@}" "${!_CONDA_@}" "${!_CE_@}" "${!MAMBA_@}" "${!PIXI_@}" \
    LOADEDMODULES _LMFILES_ MODULE{PATH,SHOME,S_CMD} "${!__MODULES_@}" "${!LMOD_@}" "${!__LMOD_@}" "${!_ModuleTable@}"
unset -f module ml _module_raw conda mamba micromamba

# An image's value wins over the host's, but what the job was given must win over the image's.
gridflow_own=()
for gridflow_name in TMPDIR {OMP,MKL,OPENBLAS}_NUM_THREADS {CUDA,ROCR,HIP}_VISIBLE_DEVICES; do
    for gridflow_override in {APPTAINER,SINGULARITY}ENV_$gridflow_name; do
        [[ ${!gridflow_override+set} ]] && continue 2
    done
    [[ ${!gridflow_name+set} ]] && gridflow_own+=("$gridflow_name=${!gridflow_name}")
done
