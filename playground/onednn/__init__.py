"""oneDNN's verbose logs. `pg.verbose` exports the public names.

entry, descriptors, attributes, post_ops, problems, fields    what one record holds
reader, records, log       finding records in a file, parsing each, and keeping them
totals, tables, chart      the breakdown of where the time went
reproducers, replays/      running a record again: in benchdnn, or as a kernel of ours
recording, command         logging our own launches, and `playground verbose`
"""
