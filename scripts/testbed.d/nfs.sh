# nfs       the guest that scripts/nfs-guest boots; it starts nothing here

# The guest's packages are unpacked, not installed, so that no service is set up on the host.
nfs_up() {
    need gcc libc6-dev iproute2 e2fsprogs slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge
    local d=$TESTBED/nfs deb
    [ -e "$d/whole-xstate.so" ] && return
    rm -rf "$d"; mkdir -p "$d/debs"
    apt-get update -qq
    (cd "$d/debs" && apt-get download -qq user-mode-linux nfs-kernel-server nfs-common rpcbind kmod libkmod2 \
        libnfsidmap1 libevent-core-2.1-7 libwrap0 libdevmapper1.02.1 2>/dev/null)
    for deb in "$d"/debs/*.deb; do dpkg -x "$deb" "$d"; done
    rm -rf "$d/debs"
    gcc -O2 -shared -fPIC -Wl,-z,now -o "$d/whole-xstate.so" "$(dirname "${BASH_SOURCE[0]}")/whole-xstate.c"
}
