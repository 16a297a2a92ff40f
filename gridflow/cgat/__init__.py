"""Sends the jobs of a cgat-core pipeline through gridflow, with no edit to the pipeline.

Of cgat-core 0.6.22's own tests, these pass under the patch:

- 17 of 19 in test_pipeline_{execution,control,actions}.py and test_execution_cleanup.py, locally and on Slurm (with
  `--local` and `to_cluster=False` taken out). The other two expect the file of `--shell-logfile`. It would hold every
  variable of every job, and gridflow keeps those private.
- 24 of 33 in test_pipeline_{cli,cluster}.py and test_container{,_config}.py. Seven mock the calls that cgat-core's
  executors make to `subprocess`. Two fail without the patch too, where `drmaa` does not load.
"""
