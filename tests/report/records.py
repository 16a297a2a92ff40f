"""Records with chosen figures, as a journal would give them."""

from gridflow.model import State, Usage
from gridflow.model.resources import MIB, Resources
from gridflow.store.records import AttemptSummary

EPOCH = 1_700_000_000


def record(kind="align", state="completed", *, at=0, wait=0, wall=3600, cpu=None, mib=None, attempt=1, **request):
    start = None if wait is None else EPOCH + at + wait
    end = None if start is None or wall is None else start + wall
    usage = Usage(None, "node1", start, end, wall, cpu, mib and int(mib * MIB), request.pop("vmem", None))
    return AttemptSummary(
        label=f"{kind}_{at}",
        kind=kind,
        statement="true",
        directory="/work",
        backend="slurm",
        executor="SlurmExecutor",
        job_id="7",
        attempt=attempt,
        resources=Resources(**request),
        state=State(state),
        cause="",
        submitted=EPOCH + at,
        usage=usage,
        log="",
        packed=False,
        virtual_memory=usage.max_vmem is not None,
        driver="driver",
    )
