"""A user's module of functions. An edit to it changes RECIPE, which is no part of any function's own code."""

import subprocess

RECIPE = "recipe0"


class Burnt(Exception):
    pass


def cook(recipe, name, argument, *earlier):
    done = subprocess.run(
        ["work", name, recipe], input="".join([argument.strip(), *earlier]), stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise Burnt(name, done.returncode)
    return done.stdout


def work(name, argument, *earlier, **named):
    return cook(RECIPE, name, argument, *earlier, *named.values())
