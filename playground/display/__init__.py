"""Tables, pictures and plots, shared by every package that shows something."""
