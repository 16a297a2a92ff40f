# gridflow on LSF. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: lsf
  # Fail, instead of running on the login node, if bsub is missing.
  fallback: error

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # The queue (bqueues) and the project.
  # queue: normal
  # account: lab01
  # Further arguments for every bsub.
  # options: -G lab01

  # Before LSF 10.1.0.2, amounts cannot carry a unit: give the site's LSF_UNIT_FOR_LIMITS.
  # lsf_unit: mb
  # Whether the site multiplies rusage[mem], and the limit -M, by the slots.
  # memory_per_slot: true
  # lsf_limit_per_slot: true

  # Where each job gets its private TMPDIR. A variable is expanded on the node.
  # tmpdir: /scratch
