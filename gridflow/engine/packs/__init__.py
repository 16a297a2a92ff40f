"""Packs: the allocations that a driver keeps, what their workers report, and when to ask for more.

With no history, `job_pack="auto"` starts up to 64 allocations, and adds more if the statements prove slow. Those still
pending when the work is done are cancelled. A pack holds at most 5,000 statements. At most 20,000 wait in the packs of
one kind of allocation, and the rest in the driver.

After its first statement, an allocation takes one only if its `job_time` still fits. Without `job_time`, it wants half
of its time left, or twice its longest statement so far. On Slurm, `--time` in `job_options` limits each statement.

A lingering allocation takes statements with the same variables, resource limits, settings, `job_pack`, queue, account
and options. Unless they run side by side, their threads, memory and GPUs must be the same too. It ends at once with its
driver, or if it may be keeping another of that driver's jobs waiting.

If an allocation dies, its running statements get the scheduler's cause, or `lost` if only the worker was killed. The
allocations of a dead driver finish what it had sent. A statement in a suspended allocation is cancelled when that
resumes, unless all of its statements are.

When an allocation's memory runs out, a statement with no request counts as having its threads' part. A neighbour's lost
attempt shows as `node_failure`, and one that is hit twice gets a job of its own.
"""
