# Adds mounts to $gridflow_options. Only the node can tell which paths exist by now, and where their links lead.
# $gridflow_flag is the tool's option for a mount, and $gridflow_shown has a line for each path that is mounted.
gridflow_mount() {
    local gridflow_field=${1//\"/\"\"}
    gridflow_shown+=$1$'\n'
    if [[ $1 == *[:,\"\\]* ]]; then
        # The short form cannot hold its own separators. The long one is a row of CSV.
        gridflow_options+=(--mount "\"type=bind\",\"source=$gridflow_field\",\"destination=$gridflow_field\"${2:+,$2}")
    else
        gridflow_options+=("$gridflow_flag" "$1:$1${2:+:$2}")
    fi
}

# Mounted from the host, one of these would hide the image's own programs.
gridflow_is_system() {
    case $1/ in
        / | // | /opt/ | /var/ | /etc/ | /bin/* | /sbin/* | /lib/* | /lib64/*) ;;
        /usr/* | /proc/* | /sys/* | /dev/*) ;;
        *) return 1 ;;
    esac
}

gridflow_is_shown() {
    while [[ $1 == /* ]]; do
        [[ $gridflow_shown == *$'\n'"$1"$'\n'* ]] && return
        set -- "${1%/*}"
    done
    return 1
}

# PATH MODE WIDE: with WIDE, a file's whole folder is mounted, unless that would take /tmp from the container.
gridflow_show() {
    gridflow_is_shown "$1" && return
    if [[ $3 && ! -d $1 && ${1%/*}:$2 != /tmp:ro ]] && ! gridflow_is_system "${1%/*}"; then
        gridflow_mount "${1%/*}" "$2"
    else
        gridflow_is_system "$1" || gridflow_mount "$1" "$2"
    fi
}

# PATH MODE WIDE: shows the path under each name that it takes as its links are followed. The last name comes first,
# since Apptainer cannot mount onto a link that leads nowhere.
gridflow_reach() {
    local gridflow_rest=${1#/}/ gridflow_real='' gridflow_part gridflow_names=()
    # Docker would make a folder, owned by root, in the place of a path that is not there.
    [[ -e $1 ]] || return
    while [[ $gridflow_rest ]]; do
        gridflow_part=${gridflow_rest%%/*} gridflow_rest=${gridflow_rest#*/}
        if [[ $gridflow_part == .. ]]; then
            gridflow_real=${gridflow_real%/*}
        elif [[ -L $gridflow_real/$gridflow_part ]]; then
            gridflow_names=("$gridflow_real/$gridflow_part${gridflow_rest:+/${gridflow_rest%/}}" "${gridflow_names[@]}")
            gridflow_part=$(command -p readlink -- "$gridflow_real/$gridflow_part") || exit
            [[ $gridflow_part == /* ]] && gridflow_real=''
            gridflow_rest=${gridflow_part%/}/$gridflow_rest
        elif [[ ${gridflow_part#.} ]]; then
            gridflow_real+=/$gridflow_part
        fi
    done
    for gridflow_part in "$gridflow_real" "${gridflow_names[@]}"; do
        if [[ $gridflow_part == "$1" ]]; then
            gridflow_show "$1" "$2" "$3"
        else
            gridflow_show "$gridflow_part" "$2" 1
        fi
    done
}

# MODE WIDE PATH...: a folder of raw data often holds nothing but links.
gridflow_reach_inputs() {
    local gridflow_input gridflow_entry
    for gridflow_input in "${@:3}"; do
        [[ $gridflow_input == /* ]] || gridflow_input=$gridflow_folder/$gridflow_input
        gridflow_reach "$gridflow_input" "$1" "$2"
        [[ -d $gridflow_input ]] && ! gridflow_is_system "$gridflow_input" || continue
        for gridflow_entry in "$gridflow_input"/*; do
            [[ -L $gridflow_entry ]] && gridflow_reach "$gridflow_entry" "$1" "$2"
        done
    done
}
