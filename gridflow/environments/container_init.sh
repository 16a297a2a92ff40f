# The first process of a container, whose $1 is the statement. Docker and Apptainer send signals to this process, and
# take the container down when it ends. So it passes them on, and after SIGTERM it stays until the others have ended.
# The tool's own file comes before this one. It defines gridflow_is_news, which fails if the others have the signal too.

# SIGNAL BIT PARENT: as the job's wrapper does, it signals the topmost processes that handle the signal.
gridflow_warn() {
    for gridflow_one in $gridflow_found; do
        case $gridflow_one in *":$3:"*) ;; *) continue ;; esac
        if [ $((${gridflow_one##*:} & $2)) = 0 ]; then
            gridflow_warn "$1" "$2" "${gridflow_one%%:*}"
        else
            kill -s "$1" "${gridflow_one%%:*}"
        fi
    done
}

gridflow_signal_all() {
    gridflow_find
    for gridflow_one in $gridflow_found; do kill -s "$1" "${gridflow_one%%:*}"; done
}

gridflow_pass_on() {
    gridflow_is_news && gridflow_passes=1 || gridflow_passes=''
    gridflow_names=$gridflow_pending gridflow_pending=''
    gridflow_find
    for gridflow_signal in USR1:512 USR2:2048 XCPU:8388608; do
        case $gridflow_passes:$gridflow_names in
            1:*"${gridflow_signal%:*}"*) gridflow_warn "${gridflow_signal%:*}" "${gridflow_signal#*:}" $$ ;;
        esac
    done
    for gridflow_signal in HUP INT TERM; do
        # It can come by two ways, and a second one would interrupt a program that is saving.
        case $gridflow_endings in *"$gridflow_signal"*) continue ;; esac
        case $gridflow_names in *"$gridflow_signal"*) ;; *) continue ;; esac
        gridflow_endings="$gridflow_endings $gridflow_signal"
        [ -z "$gridflow_passes" ] || gridflow_signal_all "$gridflow_signal"
    done
} 2>/dev/null

gridflow_pending='' gridflow_endings='' gridflow_shell=sh
for gridflow_signal in HUP INT TERM USR1 USR2 XCPU; do
    trap "gridflow_pending=\"\$gridflow_pending $gridflow_signal\"" "$gridflow_signal"
done
command -v bash >/dev/null 2>&1 && gridflow_shell=bash
(trap - INT QUIT; exec "$gridflow_shell" -c "$1") &
gridflow_statement=$!
# A trap makes wait return early, with a status that is not the statement's.
until
    while [ "$gridflow_pending" ]; do gridflow_pass_on; done
    wait "$gridflow_statement" 2>/dev/null
    gridflow_status=$?
    [ -z "$gridflow_pending" ]
do :; done
while [ "$gridflow_endings" ] && gridflow_find; do sleep 1; done
kill -s KILL "$gridflow_spared" 2>/dev/null
exit "$gridflow_status"
