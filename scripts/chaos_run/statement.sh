# One statement of the chaos run. It logs its own starts and ends in runs/NUMBER, and prints the name of this run.
number=$1 seconds=$2 manner=$3
log=runs/$number run=$$-$EPOCHREALTIME status=0
job=${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID:-$JOB_ID}} index=${SLURM_ARRAY_TASK_ID:-$SGE_TASK_ID}

case $manner in
    fails) status=3 ;;
    fails-once) [ -s "$log" ] || status=3 ;;
    hides-signals) trap 'exit 0' TERM INT USR1 USR2 ;;
esac

# The kernel holds this lock for as long as any process of the run is alive.
exec 9>>"$log"
flock -n 9 && company=alone || company=overlap
echo "start $run $EPOCHREALTIME $company $GRIDFLOW_ATTEMPT $job ${index#undefined}" >&9
[ $company = alone ] || flock 9
echo "$run"

sleep "$seconds" || exit
while [ "$manner" = held ] && [ ! -e released ]; do sleep 0.5 || exit; done

echo "end $run $EPOCHREALTIME $status" >&9
exit $status
