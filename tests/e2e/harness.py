"""Starts the real server on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import poolserve

ROOT = Path(__file__).resolve().parents[2]
# Set BIN_DIR to test another build, such as build/asan/bin.
BIN = Path(os.environ.get("BIN_DIR", ROOT / "build/release/bin")).resolve()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def environment(**extra):
    """This process's, without the variables that would set the programs' flags."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("POOLSERVE_")}
    return kept | {"POOLSERVE_CACHE_DIR": "off"} | extra


def wait_until(condition, what, seconds=60):
    # Counts polls, not time, so that a stalled machine does not fail the test.
    for _ in range(seconds * 100):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError(f"gave up waiting for {what}")


def _accepts(address):
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class Server:
    """A running poolserve. As a context manager, it must also stop cleanly."""

    def __init__(self, *flags, address=None, env=None, prefix=(), program=BIN / "poolserve"):
        """`prefix` is a command to run the server under, such as ["taskset", "-c", "0"]."""
        self.address = address or free_address()
        self.metrics_address = free_address()
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        command = [*prefix, program, "--listen", self.address]
        command += ["--metrics-listen", self.metrics_address, *map(str, flags)]
        # No balancer is watching, so it may stop at once. A flag overrides this.
        # Loading an OpenCL driver would slow every start.
        variables = environment(POOLSERVE_DRAIN_DELAY="0", POOLSERVE_OPENCL="off") | (env or {})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        try:
            wait_until(self._listening, "the server to listen")
        except BaseException:
            self.process.kill()
            raise

    def _listening(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with {self.process.returncode}:\n{self.log()}")
        try:
            return _accepts(self.address) and bool(self.metrics())
        except OSError:  # The port opens a moment before /metrics is there.
            return False

    def client(self, **options):
        return poolserve.Client(self.address, **options)

    def log(self):
        return self._log.read_text(errors="replace")

    def metrics(self):
        """Each series as /metrics spells it, such as 'name{label="value"}', with its value."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in samples}

    def metric(self, name, **labels):
        """The sum over that metric's series that have these labels."""
        return sum(
            value
            for series, value in self.metrics().items()
            if series.partition("{")[0] == name
            and all(f'{label}="{text}"' in series for label, text in labels.items())
        )

    def stop(self):
        """Sends SIGTERM, and gives the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(120)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        status = self.stop()
        log = self.log()
        self._folder.cleanup()
        assert status == 0, f"the server exited with {status}:\n{log}"


def make_certificate(folder, name, issuer=None):
    """Writes NAME.pem and NAME.key: a root, or a loopback certificate from the root `issuer`."""
    command = f"""openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256
                  -subj /CN={name} -out {name}.pem -keyout {name}.key"""
    if issuer:
        command += f""" -CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE
                        -addext subjectAltName=DNS:localhost,IP:127.0.0.1"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
