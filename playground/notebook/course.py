"""`python -m playground.notebook.course` is another name for `playground.course.lessons`."""

import sys

from playground.course.lessons import main

if __name__ == "__main__":
    sys.exit(main())
