"""The course: its puzzles, and the tool that runs the lessons and stores their outputs."""
