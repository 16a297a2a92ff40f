# For a container's first process, in POSIX sh, since an image may have neither bash nor ps.
# Sets $gridflow_found to a word PID:PARENT:CAUGHT for each living descendant. CAUGHT is the mask of the signals that
# it handles. Those in $gridflow_spared are left out with their children. Fails if there is none.
gridflow_known=" $$ "
gridflow_find() {
    gridflow_has_grown=1
    while [ "$gridflow_has_grown" ]; do
        gridflow_found='' gridflow_has_grown=''
        for gridflow_file in /proc/[0-9]*/stat; do
            read -r gridflow_line <"$gridflow_file" || continue
            gridflow_pid=${gridflow_line%% *}
            set -- ${gridflow_line##*') '}
            case " $$ $gridflow_spared " in *" $gridflow_pid "*) continue ;; esac
            case $gridflow_known in
                *" $gridflow_pid "*) ;;
                *" $2 "*) gridflow_known="$gridflow_known$gridflow_pid " gridflow_has_grown=1 ;;
                *) continue ;;
            esac
            [ "$1" = Z ] || gridflow_found="$gridflow_found $gridflow_pid:$2:${32}"
        done
    done 2>/dev/null
    [ "$gridflow_found" ]
}
