# The first process of a Docker container, whose $1 is the statement. Docker signals only this process, and kills all
# others when it ends. So it passes signals on, and after SIGTERM it stays until the others have ended.

# SIGNAL [BIT]: with the signal's bit, only to those that handle it.
gridflow_pass() {
    gridflow_traps=$((gridflow_traps + 1))
    gridflow_find
    for gridflow_one in $gridflow_found; do
        [ -n "${2-}" ] && [ $((${gridflow_one#*:} & $2)) = 0 ] || kill -s "$1" "${gridflow_one%:*}" 2>/dev/null
    done
}

# The client and the host's shell may both send it. A second SIGTERM would interrupt a program that is saving.
gridflow_stop() {
    gridflow_traps=$((gridflow_traps + 1))
    [ "$gridflow_is_stopping" ] || { gridflow_is_stopping=1; gridflow_pass TERM; }
}

gridflow_traps=0 gridflow_is_stopping='' gridflow_statement=''
exec 3<&0 </dev/null
{ read -r gridflow_line && { read -r gridflow_line; kill -s ALRM $$; }; } <&3 >/dev/null 2>&1 &
gridflow_spared=$!
exec 3<&-
trap 'gridflow_pass KILL; exit 137' ALRM
trap gridflow_stop HUP INT TERM
trap 'gridflow_pass USR1 512' USR1
trap 'gridflow_pass USR2 2048' USR2
trap 'gridflow_pass XCPU 8388608' XCPU

gridflow_shell=sh gridflow_status=143
command -v bash >/dev/null 2>&1 && gridflow_shell=bash
if [ -z "$gridflow_is_stopping" ]; then
    "$gridflow_shell" -c "$1" &
    gridflow_statement=$!
    # A trap makes wait return early, with a status that is not the statement's.
    until
        gridflow_seen=$gridflow_traps
        wait "$gridflow_statement" 2>/dev/null
        gridflow_status=$?
        [ "$gridflow_seen" = "$gridflow_traps" ]
    do :; done
fi
while [ "$gridflow_is_stopping" ] && gridflow_find; do sleep 1; done
kill "$gridflow_spared" 2>/dev/null
exit "$gridflow_status"
