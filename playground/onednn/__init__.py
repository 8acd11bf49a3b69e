"""oneDNN's verbose logs. `pg.verbose` exports the public names.

entry                      one record. Its parts: descriptors, attributes, post_ops, problems
fields, errors             the numbers and names in a record, and what is raised
reader, records, log       finding records in a file, parsing each, and keeping them
totals, breakdown, chart   the breakdown of where the time went
reproducers, replays/      running a record again: in benchdnn, or as a kernel of ours
recording, command         logging our own launches, and `playground verbose`
"""
