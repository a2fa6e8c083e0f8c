"""Runs a command while a new server listens at the address in POOLSERVE_SERVER."""

import subprocess
import sys

from harness import Server, environment

with Server() as server:
    status = subprocess.call(sys.argv[1:], env=environment(POOLSERVE_SERVER=server.address))
sys.exit(status)
