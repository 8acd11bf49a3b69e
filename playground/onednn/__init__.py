"""oneDNN's verbose logs. `pg.verbose` exports the public names.

entry                      one record. Its parts: descriptors, attributes, post_ops, problems,
                           auxiliary; and unknowns, for those that a newer oneDNN may add
fields, errors             the numbers and names in a record, and what is raised
reader, pasting, wrapping  finding records in a file, and undoing markup and wrapped lines
records, partitions, log   parsing each record, and keeping them
totals, breakdown, chart   the breakdown of where the time went
reproducers, replays/      running a record again: in benchdnn, or as a kernel of ours
benchdnn_attributes        the `--attr-*` options of a reproducer
recording, command         logging our own launches, and `playground verbose`
"""
