#           (slurm24 and htcondor come from Debian 13's packages, which are unpacked and not installed)

# from_debian13 NAME PROGRAMS PACKAGE ...: unpack packages, with all that they depend on, into $TESTBED/debian13/NAME.
# The programs whose paths match the pattern PROGRAMS then run on this host, with Debian 13's loader and libraries.
from_debian13() {
    local root=$TESTBED/debian13/$1 programs=$2 file lib; shift 2
    [ -e "$root/ready" ] && return
    need patchelf debian-archive-keyring
    rm -rf "$root" "$TESTBED/debian13/apt/archives"; mkdir -p "$root"
    apt_of_debian13 install -y --download-only --no-install-recommends "$@" >/dev/null
    for file in "$TESTBED"/debian13/apt/archives/*.deb; do dpkg-deb -x "$file" "$root"; done

    # LD_LIBRARY_PATH would reach the jobs. An RPATH, unlike a RUNPATH, holds for a program's plug-ins too.
    lib=$root/usr/lib/$(uname -m)-linux-gnu
    find "$root" -type f -regextype egrep -regex "$root/usr/($programs)" | while read -r file; do
        patchelf --print-interpreter "$file" &>/dev/null || continue
        patchelf --set-interpreter "$lib"/ld-linux*.so.* "$file"
        patchelf --force-rpath --set-rpath "$lib:$lib/slurm-wlm:$root/usr/lib" "$file"
    done
    touch "$root/ready"
}

# apt-get, with lists and downloads of its own and nothing installed, on the mirror that this machine uses.
apt_of_debian13() {
    local state=$TESTBED/debian13/apt mirror
    local apt=(apt-get -qq -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- -o Acquire::GzipIndexes=false
        -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
    mkdir -p "$state"/{lists,archives}/partial
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
    "${apt[@]}" update
    "${apt[@]}" "$@"
}
