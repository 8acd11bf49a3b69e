"""A figure for each kind of result. Each is drawn from timings, and knows no result's class."""
