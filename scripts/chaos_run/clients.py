"""Wrappers that make the scheduler's client commands fail, stall or lose their replies.

Calls through the DRMAA library pass them by, and meet only the controller's restarts.

Of every twelve calls of each command, one fails, one takes effect but loses its reply, and one stalls.
"""

from __future__ import annotations

import random
from collections import Counter
from pathlib import Path

from scripts.rig.testbed import wrap_commands

_COMMANDS = {"slurm": ("sbatch", "squeue", "sacct", "scancel"), "sge": ("qsub", "qstat", "qacct", "qdel")}
# What the real clients print when they cannot connect, and when they connect but get no reply.
_COMPLAINTS = {
    "slurm": ("Unable to contact slurm controller (connect failure)", "Socket timed out on send/recv operation"),
    "sge": (
        "commlib error: got select error (Connection refused)",
        "failed receiving gdi request response for mid=1 (got syncron message receive timeout error).",
    ),
}
_DECK = ("fails", "loses-reply", "stalls", *["works"] * 9)

_BODY = """\
name=${{0##*/}} script=({script})
exec 8>>"$here/calls/$name"; flock 8
act=${{script[$(wc -l <"$here/calls/$name") % ${{#script[@]}}]}}
echo "$act $EPOCHREALTIME" >&8; exec 8>&-
case $act in
    works) exec "$real" "$@" ;;
    stalls) sleep 1; "$real" "$@"; status=$?; sleep 1; exit $status ;;
    fails) echo "error: {refused}" >&2; exit 1 ;;
    loses-reply) "$real" "$@" >/dev/null 2>&1; echo "error: {unanswered}" >&2; exit 1 ;;
esac"""


def install(scheduler: str, folder: Path, chance: random.Random) -> None:
    """Each command follows its own seeded script, call by call."""
    (folder / "calls").mkdir()
    refused, unanswered = _COMPLAINTS[scheduler]
    scripts = {
        name: [act for _ in range(20) for act in chance.sample(_DECK, len(_DECK))] for name in _COMMANDS[scheduler]
    }
    bodies = {
        name: _BODY.format(script=" ".join(script), refused=refused, unanswered=unanswered)
        for name, script in scripts.items()
    }
    wrap_commands(folder, bodies)


def count_faults(folder: Path) -> Counter[str]:
    acts = (line.split()[0] for log in (folder / "calls").iterdir() for line in log.read_text().splitlines())
    return Counter(f"command {act}" for act in acts if act != "works")
