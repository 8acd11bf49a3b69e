"""Runs the explorer's modules in Node, where they need no page."""

import json
import os
import shutil
import subprocess

import pytest

from playground import assets

EXTENSIONS = assets.folder("extensions")
_CAN_RUN = shutil.which("node") and (EXTENSIONS / "node_modules" / "diff").is_dir()
needs_node = pytest.mark.skipif(
    not _CAN_RUN and not os.environ.get("CI"), reason="needs Node, and `make extensions` first"
)


def call(module, function, data):
    """What a JavaScript function returns, given the exports of a module and `data`."""
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import * as exported from "./explorer/{module}";
        console.log(JSON.stringify(({function})(exported, JSON.parse(readFileSync(0)))));
    """
    command = ["node", "--input-type=module", "--eval", script]
    printed = subprocess.check_output(command, input=json.dumps(data).encode(), cwd=EXTENSIONS)
    return json.loads(printed)
