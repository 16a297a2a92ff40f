# gridflow on Slurm. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: slurm
  # Fail, instead of running on the login node, if sbatch is missing.
  fallback: error
  # auto uses slurm-drmaa where it is installed, and sbatch otherwise.
  drmaa: auto

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # The partition (sinfo -s) and the account (sacctmgr show associations).
  # queue: main
  # account: lab01
  # Further arguments for every sbatch.
  # options: --qos=normal

  # Ask with --mem-per-cpu instead of --mem.
  # memory_per_slot: true
  # The name of the node feature for a GPU's memory, if the site has one.
  # gpu_memory_constraint: gpu{gb}gb
  # At most MaxArraySize (scontrol show config).
  # max_array_size: 1001

  # Where each job gets its private TMPDIR. A variable is expanded on the node.
  # tmpdir: /scratch

  # What $GRIDFLOW_LAUNCH runs, if the site prescribes a launcher for MPI.
  # launcher: srun --mpi=pmix
