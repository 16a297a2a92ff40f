import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.environments.conftest import make, real  # noqa: F401
from tests.faults.cluster import say
from tests.testbed import until

_SHARED = "AuthInfo|SlurmctldHost|SlurmUser|ProctrackType|TaskPlugin|Communication|Mpi|Mail|Select|Sched|Plug|DefMem"


@pytest.fixture(autouse=True)
def _quick(roomy_and_quick):
    pass


@pytest.fixture
def preempting(site, monkeypatch):
    """A Slurm of the site's version with one CPU, on which a job in `urgent` preempts those of the other partitions.

    It is the test's own, since preemption is a setting of the whole cluster. It has no accounting.
    """
    shared = Path(os.environ["SLURM_CONF"])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = [server.getsockname()[1] for server in (one, other)]
        lines = [
            *(line for line in shared.read_text().splitlines() if re.match(_SHARED, line)),
            *("ClusterName=preempting", f"SlurmctldPort={ports[0]}", f"SlurmdPort={ports[1]}"),
            *(f"StateSaveLocation={folder}", f"SlurmdSpoolDir={folder}"),
            *(f"SlurmctldPidFile={folder}/slurmctld.pid", f"SlurmdPidFile={folder}/slurmd.pid"),
            *("PreemptType=preempt/partition_prio", "PreemptMode=CANCEL", "SlurmdParameters=config_overrides"),
            f"NodeName=node NodeHostname={socket.gethostname()} NodeAddr=127.0.0.1 CPUs=1 RealMemory=65536",
            "PartitionName=DEFAULT Nodes=node MaxTime=1-0 PriorityTier=1",
            "PartitionName=cancel PreemptMode=CANCEL Default=YES",
            "PartitionName=requeue PreemptMode=REQUEUE",
            "PartitionName=cancel-gently PreemptMode=CANCEL GraceTime=600",
            "PartitionName=requeue-gently PreemptMode=REQUEUE GraceTime=600",
            "PartitionName=urgent PreemptMode=OFF PriorityTier=2",
        ]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        for cgroups in shared.parent.glob("cgroup.conf"):
            (folder / cgroups.name).write_text(cgroups.read_text())
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = [subprocess.Popen(argv.split(), cwd=folder) for argv in ("slurmctld -D -c -i", "slurmd -D -N node")]
        try:
            until(
                lambda: (
                    subprocess.getoutput("sinfo -h -p urgent -o %T") == "idle"
                    or any(map(subprocess.Popen.poll, daemons))
                )
            )
            assert not any(map(subprocess.Popen.poll, daemons))
            yield
            if jobs := say("squeue", "-h", "-o%i").split():
                say("scancel", *jobs)
                until(lambda: not say("squeue", "-h"))
        finally:
            for daemon in daemons:
                daemon.terminate()
            for daemon in daemons:
                daemon.wait()
