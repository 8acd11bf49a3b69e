"""Another name for the command `python -m playground.course.puzzles.workbook`."""

from playground.course.puzzles.workbook import main

if __name__ == "__main__":
    main()
