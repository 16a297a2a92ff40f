"""Submit three steps and log out; collect the last one later.

python chain.py         # prints a key, and ends at once
python chain.py KEY     # in the same folder, on any login node
"""

import sys

import gridflow

if len(sys.argv) == 1:
    reads = gridflow.submit("seq 100000 > numbers.txt", job_name="simulate")
    kept = gridflow.submit("grep 7 numbers.txt > sevens.txt", job_name="filter", job_after=[reads], job_retries=2)
    count = gridflow.submit("wc -l < sevens.txt", job_name="count", job_after=[kept])
    print(count.detach())
else:
    print(gridflow.attach(sys.argv[1]).result().stdout.strip(), "numbers hold a 7")
