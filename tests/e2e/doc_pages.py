"""Runs the code blocks of a Markdown page in order, as a reader would.

`python` blocks share one namespace, and `sh` blocks run in bash. A block marked `sh setup` installs
or starts something, and is left out. Every address on port 8001 becomes that of a test server.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BIN, ROOT, Server, environment, make_certificate

SHM_ADDRESS = "unix:/run/poolserve/shm.sock"


@contextlib.contextmanager
def run_page(page):
    """Gives the page's Python names, with what its commands printed under "printed"."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks, f"{page} has no code to run"
    with tempfile.TemporaryDirectory() as folder:
        socket = f"unix:{folder}/socket"
        with Server("--models", ROOT / "examples/models", "--shm-listen", socket) as server:
            _furnish(Path(folder))
            path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
            env = environment(PATH=path, POOLSERVE_SERVER=server.address)
            names = {"printed": ""}
            for language, text in blocks:
                code = re.sub(r"[\w.-]+:8001", server.address, text).replace(SHM_ADDRESS, socket)
                with contextlib.chdir(folder):
                    if language == "python":
                        exec(compile(code, page, "exec"), names)
                    else:
                        names["printed"] += _bash(code, env)
            yield names


def _furnish(folder):
    for name in ("examples", "proto"):
        (folder / name).symlink_to(ROOT / name)
    make_certificate(folder, "ca")
    make_certificate(folder, "client", issuer="ca")
    (folder / "token").write_text("secret\n")


def _bash(code, env):
    command = ["bash", "-euo", "pipefail", "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{code}\n{done.stderr}"
    return done.stdout
