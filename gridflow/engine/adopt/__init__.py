"""What earlier runs have left: jobs to adopt or to cancel, and files that are half-written.

A statement matches an orphan with the same text, directory, declared environment, variables and occurrence number, so
a run's second `sleep 1` is not its first. An orphan is stale if a job in its `job_after` runs again, or a statement
that writes its input or output. While a program stops an orphan, none of its threads or workers starts a job.

If the program prepares an output anew, as with a header before `>>`, the statement runs again. If the orphan added to
the new file first, a `JobError` says to remove it.

An output is half-written if its writer was killed or cancelled, or failed unseen. It is not so for the run that wrote
it, or once a program was handed the failure. A path that is known in part counts as a glob, and one that is wholly
unknown is not guarded. Nothing is deleted. If ruffus could not be told in time, the file is dated to 1970, so that its
next run makes it again.

A continued statement may change the files that it names and that did not exist before its first attempt. Other
programs see its outputs as half-written until its last attempt has completed.

The first release recorded only the size and time of `infile`, `infiles` and the files in a statement's first 200
words. Its orphans are judged by that, and any script can adopt them.
"""
