"""Finds what Python reads while it runs for a trace. Read: watcher, code_names, state, origins."""
