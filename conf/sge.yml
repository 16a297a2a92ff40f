# gridflow on Grid Engine. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: sge
  # Fail, instead of running on the login node, if qsub and the DRMAA library are missing.
  fallback: error
  # auto uses libdrmaa where it loads, and qsub otherwise.
  drmaa: auto

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # The queue (qconf -sql), and another for jobs with several threads.
  # queue: main.q
  # pe_queue: parallel.q
  # For jobs with several threads (qconf -spl). Left out, the site's single-host one is used.
  # parallel_environment: smp
  # Further arguments for every qsub.
  # options: -P lab01

  # The resources that carry memory and GPUs at this site (qconf -sc).
  # memory_resource: mem_free,h_vmem
  # gpu_resource: gpu

  # Where each job gets its private TMPDIR. A variable is expanded on the node.
  # tmpdir: /scratch
