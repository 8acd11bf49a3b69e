"""The colours of HTML output. They are mid tones, which suit light and dark themes alike.

Each has six hex digits, so a template can append two more for transparency.
"""

BLUE = "#3b82f6"
RED = "#e5484d"
ORANGE = "#e8710a"
AMBER = "#e8a20a"
GREEN = "#2da44e"
GREY = "#888888"
