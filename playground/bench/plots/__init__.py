"""A figure for each kind of result. Import them late, since they import matplotlib."""
