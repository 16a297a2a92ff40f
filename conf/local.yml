# gridflow on one machine. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: local

  # What the jobs may use at one time. Left out, it is the whole machine.
  # max_threads: 8
  # max_memory: 32G

  # For jobs that ask for none. Memory counts per thread.
  # memory_default: 1G
  # walltime: 12:00:00

  # Where each job gets its private TMPDIR.
  # tmpdir: /var/tmp
