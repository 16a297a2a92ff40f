"""Another script in the same folder. It has two statements in common with the main script's prelude."""

from oracle_notes import PLAN

import gridflow

gridflow.run(PLAN["common"]["mkdir"])
for result in gridflow.run([PLAN["common"]["common"], "echo mine | work neighbour"]):
    print(result.stdout, end="")
