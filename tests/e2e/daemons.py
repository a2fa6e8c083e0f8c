"""Runs other people's servers beside poolserve."""

import contextlib
import os
import shutil
import subprocess

from harness import ROOT

DEPLOY = ROOT / "deploy"
_UNPACKED = [ROOT / "build/daemons/usr/bin", ROOT / "build/daemons/usr/sbin"]


def tool(name):
    found = shutil.which(name, path=os.pathsep.join([*map(str, _UNPACKED), os.environ["PATH"]]))
    assert found, f"{name} is missing; ./dev pytest fetches it on Debian"
    return found


@contextlib.contextmanager
def daemon(name, *arguments):
    """Gives a function that fails once the program has exited."""
    with subprocess.Popen([tool(name), *map(str, arguments)]) as process:

        def check_running():
            assert process.poll() is None, f"{name} exited with {process.returncode}"

        try:
            yield check_running
        finally:
            process.kill()
