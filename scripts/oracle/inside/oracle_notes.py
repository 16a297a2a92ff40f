"""What the generated programs share: their plan, and their notes in the harness's log."""

import json
import os

CONTROL = os.path.abspath("../control")

with open(f"{CONTROL}/plan.json") as file:
    PLAN = json.load(file)


def note(kind, *names):
    """`take` comes before a call that may hand these steps' results over, and `got` after it."""
    with open(f"{CONTROL}/events", "a") as log:
        log.write(f"{kind} {os.path.basename(os.environ['SSH_TTY'])} {','.join(names) or '-'} {os.getpid()}\n")
