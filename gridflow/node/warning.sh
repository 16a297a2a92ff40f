# Sends SIGUSR1 to those of a statement's processes that handle it, once each. It runs beside the statement, and needs no
# driver. It is POSIX sh, since an image may have no bash, and descendants.sh stands before it.
#
#   sh warning.sh ROOT ATTEMPT SECONDS RECORD [LAUNCHER...]
#
# It starts to look after SECONDS, and ends when the process ROOT does. The statement's processes are ROOT, those that
# have ATTEMPT in their environment, and their descendants, less those in $gridflow_spared.
# RECORD is told of each before it gets the signal.
# A LAUNCHER runs a command on each of the job's nodes. There ROOT is 0, and the folder RECORD.warned stands for the
# record, since two hosts cannot safely append to one file.
gridflow_root=$1 gridflow_attempt=$2 gridflow_seconds=$3 gridflow_record=$4
shift 4
gridflow_has_nodes=${1+1} gridflow_spared=${gridflow_spared-} gridflow_warned=' ' gridflow_seen=''
[ "$gridflow_root" != 0 ] || gridflow_has_nodes=1
export LC_ALL=C
cd / || exit

gridflow_goes_on() {
    if [ "$gridflow_root" = 0 ]; then [ -d "$gridflow_record.warned" ]; else kill -0 "$gridflow_root"; fi
}

# In hundredths of a second. The 1 keeps a leading 0 from meaning octal.
gridflow_read_clock() {
    read -r gridflow_now _ </proc/uptime || exit
    gridflow_now=$((${gridflow_now%.*} * 100 + 1${gridflow_now#*.}))
}

gridflow_words() { tr '\0' '\n' <"/proc/$1/$2"; }

gridflow_is_fork() { [ "$(gridflow_words "$1" cmdline)" = "$(gridflow_words "$2" cmdline)" ]; }

# Only its text can show that a shell traps the signal. Quoted text, comments and subshells become a Q, and `trap -` is a veto.
gridflow_has_trap() {
    gridflow_trap='(^|[;&{[:space:]])trap( +--)? +' gridflow_names='( +[[:alnum:]]+)* +((SIG)?USR1|10)([^[:alnum:]]|$)'
    gridflow_text=$(
        { gridflow_words "$1" cmdline; [ ! -f "/proc/$1/fd/255" ] || head -c 1000000 "/proc/$1/fd/255"; } |
            sed -E -e ':a' -e '$!{N;ba' -e '}' -e 's/\n/\r/g' -e "s/([\"'])((SIG)?USR1)\\1/\\2/g" \
                -e 's/\\.|\$'"'"'(\\.|[^\\'"'])*'|'[^']*'"'|"(\\.|[^\\"])*"|(^|[[:space:]])#[^\r]*/Q/g' \
                -e ':b' -e 's/\([^()]*\)/Q/g' -e 'tb' -e 's/\r/\n/g'
    )
    printf '%s\n' "$gridflow_text" | grep -Eiq "$gridflow_trap[^ ;]+$gridflow_names" &&
        ! printf '%s\n' "$gridflow_text" | grep -Eiq "$gridflow_trap-$gridflow_names"
}

# PID PARENT CAUGHT: whether it catches the signal for its own use.
gridflow_wants_it() {
    read -r gridflow_name <"/proc/$1/comm" && kill -0 "$1" || return
    case $gridflow_name in
        # These pass it on to children that may die of it, or that have had it already.
        srun | mpirun* | mpiexec* | orterun | orted | prte* | hydra_* | pixi | uv | uvx | timeout | sudo) return 1 ;;
        apptainer | singularity | starter | starter-suid | appinit | sinit | docker | podman | conmon) return 1 ;;
        tini* | dumb-init | catatonit) return 1 ;;
        # To these it means something else.
        dd | xargs | squashfuse* | fuse*) return 1 ;;
    esac
    # The wrapper's keeper, and a container's first process.
    ! gridflow_words "$1" cmdline | grep -qE 'gf_woken=|gridflow_pending=' || return
    # A pipeline inside the statement would take the early end of its own statement for a success.
    gridflow_other=$(gridflow_words "$1" environ | sed -n 's/^GRIDFLOW_ATTEMPT=//p')
    [ "${gridflow_other:-$gridflow_attempt}" = "$gridflow_attempt" ] || return
    # What a process forks after its warning, perhaps in order to save, has only inherited the handler.
    case $gridflow_warned in *" $2 "*) ! gridflow_is_fork "$1" "$2" || return ;; esac
    # With a trap on EXIT, bash catches every fatal signal, SIGVTALRM too, and still dies of it.
    [ $(($3 >> 25 & 1)) = 1 ] || return 0
    case $(readlink "/proc/$1/exe") in
        */bash | */bash' (deleted)') ! gridflow_is_fork "$1" "$2" && gridflow_has_trap "$1" ;;
    esac
}

# Sets $gridflow_due. A child shows its parent's handlers until it starts its own program, so it must be seen twice.
gridflow_look() {
    gridflow_known=" $gridflow_root " gridflow_before=$gridflow_seen gridflow_seen='' gridflow_due='' gridflow_pause=1
    [ "$gridflow_root" != 0 ] || gridflow_known=' '
    for gridflow_path in $(
        grep -lszxF -e "GRIDFLOW_ATTEMPT=$gridflow_attempt" -e "GRIDFLOW_CONTAINER_OF=$gridflow_attempt" /proc/[0-9]*/environ
    ); do
        gridflow_path=${gridflow_path%/*}
        gridflow_known="$gridflow_known${gridflow_path##*/} "
    done
    gridflow_find
    for gridflow_one in $gridflow_found; do
        gridflow_parent=${gridflow_one#*:}
        set -- "${gridflow_one%%:*}" "${gridflow_parent%:*}" "${gridflow_one##*:}"
        case $gridflow_warned in *" $1 "*) continue ;; esac
        [ $(($3 >> 9 & 1)) = 1 ] && gridflow_wants_it "$@" || continue
        case $gridflow_before in
            *" $gridflow_one "*) gridflow_due="$gridflow_due $1" ;;
            *) gridflow_seen="$gridflow_seen $gridflow_one " gridflow_pause=0.1 ;;
        esac
    done
}

gridflow_still_catches() {
    read -r gridflow_line <"/proc/$1/stat" && set -- ${gridflow_line##*') '} && [ $((${32} >> 9 & 1)) = 1 ]
}

# The first node is looked at twice, and one host can be several nodes. An exclusive create says who sends the signal.
gridflow_is_first() {
    read -r gridflow_host </proc/sys/kernel/random/boot_id
    (set -C && : >"$gridflow_record.warned/$gridflow_host.$1")
}

gridflow_send() {
    gridflow_chosen=''
    for gridflow_one in $gridflow_due; do
        gridflow_warned="$gridflow_warned$gridflow_one "
        [ -z "$gridflow_has_nodes" ] || gridflow_is_first "$gridflow_one" || continue
        gridflow_chosen="$gridflow_chosen,$gridflow_one"
    done
    [ "$gridflow_chosen" ] || return
    # Without the record, an early exit would pass for a success.
    [ "$gridflow_root" = 0 ] || echo "warned for=warning pids=${gridflow_chosen#,}" >>"$gridflow_record" || return
    set --
    IFS=,
    for gridflow_one in ${gridflow_chosen#,}; do set -- "$@" "$gridflow_one"; done
    unset IFS
    for gridflow_one; do gridflow_still_catches "$gridflow_one" && kill -s USR1 "$gridflow_one"; done
}

gridflow_read_clock
gridflow_until=$((gridflow_now + gridflow_seconds * 100))
while gridflow_read_clock; [ "$gridflow_now" -lt "$gridflow_until" ]; do
    gridflow_goes_on || exit 0
    if [ $((gridflow_until - gridflow_now)) -ge 100 ]; then sleep 1; else sleep 0.1 || sleep 1; fi
done

if [ $# != 0 ] && gridflow_goes_on && mkdir -p "$gridflow_record.warned"; then
    # The site's launcher may stand before another version of it in /usr/bin.
    gridflow_launcher=$(PATH=${gridflow_own_path-$PATH} && command -v "$1")
    shift
    "$gridflow_launcher" "$@" /bin/sh "$0" 0 "$gridflow_attempt" 0 "$gridflow_record" &
fi
while gridflow_goes_on; do
    gridflow_look
    [ -z "$gridflow_due" ] || gridflow_send
    sleep "$gridflow_pause" || sleep 1
done
