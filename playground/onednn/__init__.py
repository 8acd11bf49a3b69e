"""oneDNN's logs: the reader, the breakdown and the replay. `pg.verbose` is their public face."""
