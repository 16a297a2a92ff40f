# Asks pixi how to activate $gridflow_manifest. `pixi run` would pass the statement through a shell of its own, which
# quotes by other rules. Of an activation script that is not there, pixi only warns.
gridflow_hook=$(
    set -o pipefail
    {
        pixi shell-hook --shell bash --manifest-path "$gridflow_manifest" 2>&1 >&3 | {
            gridflow_status=0
            while IFS='' read -r gridflow_line || [[ $gridflow_line ]]; do
                printf '%s\n' "$gridflow_line" >&2
                [[ $gridflow_line == *'Could not find activation script'* ]] && gridflow_status=1
            done
            ((gridflow_status == 0))
        }
    } 3>&1
) || gridflow_fail 'pixi gave the reason above'
[[ $gridflow_hook == *CONDA_PREFIX=* ]] || gridflow_fail 'pixi named no environment'
