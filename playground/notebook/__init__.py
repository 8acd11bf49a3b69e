"""Magics and widgets. Nothing outside this package imports IPython."""
