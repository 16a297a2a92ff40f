# gridflow on PBS Pro or OpenPBS. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: pbspro
  # Fail, instead of running on the login node, if qsub is missing.
  fallback: error

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # The queue (qstat -Q) and the account.
  # queue: workq
  # account: lab01
  # Further arguments for every qsub.
  # options: -l place=pack

  # The resource that counts GPUs at this site.
  # gpu_resource: ngpus

  # Where each job gets its private TMPDIR. A variable is expanded on the node.
  # tmpdir: /scratch
