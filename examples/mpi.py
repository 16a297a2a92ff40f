"""Compile an MPI program, and run it as four tasks. It needs an MPI's `mpicc` and `mpiexec` on PATH.

`python mpi.py` lets the scheduler place the tasks, and works on a laptop too. `python mpi.py 2` asks for two nodes.
"""

import sys
from pathlib import Path

import gridflow

source = Path(__file__).with_name("mpi_pi.c").absolute()
nodes = int(sys.argv[1]) if sys.argv[1:] else None

gridflow.run("mpicc -O2 %(source)q -o mpi_pi", source=source, job_time="5m")
(result,) = gridflow.run("$GRIDFLOW_LAUNCH ./mpi_pi", job_tasks=4, job_nodes=nodes, job_memory="500M", job_time="5m")
print(result.stdout, end="")
