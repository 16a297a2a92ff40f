# tools     apptainer and the image $TESTBED/tools/busybox.sif, pixi, conda, mamba, modules (needs micromamba)

tools_env() {
    echo "export PATH=\$PATH:$TESTBED/conda/tools/bin"
    echo "export APPTAINER_NO_PRIVS=1    # root may lack CAP_SYS_RESOURCE, which apptainer otherwise asks for"
}

tools_up() {
    need busybox-static environment-modules
    from_conda tools apptainer pixi
    # These stay off the PATH, so that each test chooses one. Debian's Lmod conflicts with its Environment Modules.
    from_conda conda conda mamba=2
    from_conda mamba1 mamba=1.5
    from_conda lmod lmod
    local d=$TESTBED/tools
    [ -e "$d/busybox.sif" ] && return
    mkdir -p "$d"/root/{bin,etc,tmp,var/tmp,proc,sys,dev}
    cp /bin/busybox "$d/root/bin"
    chroot "$d/root" /bin/busybox --install -s /bin
    touch "$d"/root/etc/{passwd,group}
    apptainer -q build "$d/busybox.sif" "$d/root"
}
