"""From Python to a graph. Read: arguments, symbols, trace, guards, facades, library, functions."""
