import subprocess
import sys

import pytest
from doc_pages import run_page
from harness import BIN, ROOT, environment


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/steps.md",
        "docs/python.md",
        "docs/poolctl.md",
        "docs/inference-protocol.md",
    ],
)
def test_the_code_on_a_page_runs(page):
    with run_page(page):
        pass


@pytest.mark.parametrize("program", ["engine_example", "client_example"])
def test_a_cpp_example(server, program):
    printed = subprocess.check_output([BIN / program, server.address], text=True)
    assert printed == "float32[1, 2]: 5 7\n"


def test_the_demo(server):
    command = [sys.executable, ROOT / "examples/demo.py"]
    env = environment(POOLSERVE_SERVER=server.address)
    assert "starting [ 5.  7. 13. 15.]" in subprocess.check_output(command, env=env, text=True)
