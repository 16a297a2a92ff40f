# gridflow on HTCondor. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: htcondor
  # Fail, instead of running on the login node, if condor_submit is missing.
  fallback: error

  # For jobs that ask for none. Memory counts per thread. A pool's own default is often only 128M.
  memory_default: 2G
  walltime: 12:00:00

  # The accounting group. HTCondor has no queues.
  # account: group_lab01
  # Further submit commands for every job, each as key=value.
  # options: request_disk=10G

  # Where each job gets its private TMPDIR. Unset, it is in the job's scratch folder.
  # tmpdir: /scratch
