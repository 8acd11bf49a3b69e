"""The colours of HTML output. They are mid tones, which suit light and dark themes alike.

Each has six hex digits, so a template can append two more for transparency.
"""

BLUE = "#3b82f6"
RED = "#e5484d"
ORANGE = "#e8710a"
AMBER = "#e8a20a"
GREEN = "#2da44e"
GREY = "#888888"

# The nearest colour that JupyterLab's own style sheet has a class for. An export keeps classes.
CLASSES = {
    BLUE: "ansi-blue-fg",
    RED: "ansi-red-fg",
    ORANGE: "ansi-yellow-intense-fg",
    AMBER: "ansi-yellow-intense-fg",
    GREEN: "ansi-green-fg",
}
