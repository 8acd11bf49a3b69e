import ast
import re
import textwrap
from dataclasses import dataclass, field

import pytest
from jupyter_client.manager import start_new_kernel


@dataclass
class Cell:
    """What a front end would show under a cell."""

    status: str = ""
    stdout: str = ""
    error: str = ""
    value: str | None = None
    displays: list = field(default_factory=list)


class Session:
    """A real Jupyter kernel, driven as JupyterLab drives it."""

    def __init__(self, manager, client):
        self.interrupt = manager.interrupt_kernel
        self.client = client
        self.by_display_id = {}
        self.widgets = {}  # The state of each open widget, by model id.

    def run(self, code, cell_id=None):
        content = {"code": textwrap.dedent(code), "silent": False, "stop_on_error": False}
        metadata = {"cellId": cell_id} if cell_id else {}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        cell = Cell()
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            self._receive(cell, message["msg_type"], message["content"], message["buffers"])
        reply = self.client.get_shell_msg(timeout=120)
        while reply["msg_type"] != "execute_reply":
            reply = self.client.get_shell_msg(timeout=120)
        cell.status = reply["content"]["status"]
        return cell

    def _receive(self, cell, kind, content, buffers):
        if kind == "stream":
            cell.stdout += content["text"]
        elif kind == "error":
            cell.error += re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
        elif kind in ("display_data", "execute_result"):
            cell.displays.append(content["data"])
            self.by_display_id[content.get("transient", {}).get("display_id")] = content["data"]
            if kind == "execute_result":
                cell.value = content["data"]["text/plain"]
        elif kind == "update_display_data":
            shown = self.by_display_id[content["transient"]["display_id"]]
            shown.clear()
            shown.update(content["data"])
        elif kind == "comm_open":
            self.widgets[content["comm_id"]] = content["data"]["state"] | {"buffers": buffers}
        elif kind == "comm_close":
            del self.widgets[content["comm_id"]]

    def ok(self, code, cell_id=None):
        cell = self.run(code, cell_id)
        assert cell.status == "ok", cell.error
        return cell

    def evaluate(self, expression):
        return ast.literal_eval(self.ok(expression).value)


@pytest.fixture(scope="module")
def session():
    manager, client = start_new_kernel()
    try:
        session = Session(manager, client)
        session.ok("%load_ext playground\nimport numpy as np\npg.use('cpu')")
        yield session
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
