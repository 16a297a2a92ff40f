"""Generated rule files and their histories, which test that an incremental run equals a clean one.

A history has two to five rounds. A round makes up to three changes, and then runs. Each run is compared with model.py,
and the last also with a run in a fresh folder. Under `--samples`, or when a command lacks an input, the fresh folder is
the only reference. workflow.py and history.py describe each choice.

The folder that is kept after a failure holds, under local/, remote/ or slurm/:

    project/                The rule file, its data and its state, as they were at the fault.
    clean/project/          The latest clean run.
    cluster/                The cluster's copy.
    control/transcript      Each command, with its messages and exit status.
    control/events          The jobs that started, ended, failed or killed their driver, and the inputs they missed.
    repository/, modules/   The git repository of an include, and gridflow's copy of it.

To cover a new feature, add to these files:

    workflow.py, history.py   A field or a change, whose default is the simplest choice.
    tame.py                   The combinations that the format does not allow.
    generate.py               How often it is drawn.
    render.py, model.py       Its TOML, and its effect on the files.
    exemptions.py             When it lets an unchanged instance run again, with the reason.
    person.py                 When it lets a file stand that a clean run would not make.
    temporary.py, protection.py, provenance.py   Whether it makes a reader, keeps a file, or adds a source.

Limits:

- Jobs are local without `--slurm`, and always on the remote side. The web server is not used.
- Local commands are forked from a process that has imported gridflow, and ask a remote run for news more often.
- A killed driver's jobs end before the next run starts. scripts/oracle covers live orphans.
- Files are small, paths hold no blanks, and no disk fills up. Commands pass over *.oxo-kept and *.oxo-failed.
- A run that only a fresh folder can judge is not compared while a person's file may stand.
- `--touch` runs only here, and not with a `transform`, a checkpoint rule or a killed driver's jobs.
- No output depends on an `ancient` input. A person never deletes a temporary file that they edited or supplied.
- The sources of a `transform` are not looked for in a chain of provenance.
- Not generated: `pairs_pattern`, JSON sheets, `json_merge`, hooks, conda, containers, `resume`, `--rerun`,
  `max_memory`, the named builders and the indexes of `reference_dir`, `clean` without `--leftovers`, a second rule
  file in the folder, and more than one checkpoint rule.
"""
