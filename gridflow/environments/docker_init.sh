# Docker's part of the container's first process. No signal of the job reaches the others.
gridflow_is_news() { :; }

# Stdin has one line, and ends when the client dies.
exec 3<&0 </dev/null
trap 'gridflow_signal_all KILL; exit 137' ALRM
{ read -r gridflow_line && { read -r gridflow_line; kill -s ALRM $$; }; } <&3 >/dev/null 2>&1 &
gridflow_spared=$!
exec 3<&-
