# gridflow on Torque. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: torque
  # Fail, instead of running on the login node, if qsub is missing.
  fallback: error

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # The queue (qstat -Q) and the account.
  # queue: batch
  # account: lab01
  # Further arguments for every qsub.
  # options: -m n

  # One or more of mem, vmem, pmem and pvmem.
  # memory_resource: mem,vmem

  # Where each job gets its private TMPDIR. A variable is expanded on the node.
  # tmpdir: /scratch
