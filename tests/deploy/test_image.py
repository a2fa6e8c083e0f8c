"""The image that ./dev test-image has built, run by buildah."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from harness import Server, free_address

import poolserve

IMAGE, BASE = "localhost/poolserve-test", "localhost/poolserve-test-base"
MB = 1e6


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


@contextlib.contextmanager
def container_of(image):
    name = buildah("from", image)
    try:
        yield name
    finally:
        buildah("rm", name)


@pytest.fixture(scope="module")
def container():
    with container_of(IMAGE) as name:
        yield name


@pytest.fixture(scope="module")
def config():
    return json.loads(buildah("inspect", IMAGE))["Docker"]["config"]


def inside(container):
    return ["buildah", "run", "--isolation=chroot", container, "--"]


@contextlib.contextmanager
def serving(container, config):
    """Gives a server in the container, with its `pid`, `health` address and time `started`."""
    health = free_address()
    prefix = [*inside(container), "bash", "-c", 'echo $$ $EPOCHREALTIME; exec "$@"', "bash"]
    (program,) = config["Entrypoint"]
    server = Server("--health-listen", health, prefix=prefix, program=program)
    pid, started = server.log().split()[:2]
    server.pid, server.started, server.health = int(pid), float(started), health
    try:
        yield server
    finally:
        os.kill(server.pid, signal.SIGTERM)
        assert server.process.wait(60) == 0, server.log()


def test_it_serves_without_root_and_writes_nothing(container, config, tmp_path):
    root = buildah("mount", container)
    (tmp_path / "mark").touch()
    with serving(container, config) as server, server.client() as client:
        assert client.reduce([[1, 2], [3, 4]], "sum", 0).tolist() == [4, 6]
        assert Path(f"/proc/{server.pid}").stat().st_uid == 65532
    written = subprocess.check_output(["find", root, "-uid", "65532", "-newer", tmp_path / "mark"])
    assert not written


def test_its_health_check_follows_the_server(container, config):
    _, *check = config["Healthcheck"]["Test"]
    with serving(container, config) as server:
        command = inside(container) + [
            word.replace("127.0.0.1:8003", server.health) for word in check
        ]
        assert subprocess.call(command) == 0
    assert subprocess.call(command) == 1


def test_it_holds_a_current_grpc_and_the_opencl_loader(container):
    root = Path(buildah("mount", container))
    (record,) = root.glob("opt/poolserve/conda-meta/libgrpc-*.json")
    assert tuple(map(int, json.loads(record.read_text())["version"].split("."))) >= (1, 83)
    assert list(root.glob("opt/poolserve/licenses/libgrpc-*/*"))
    assert list(root.glob("usr/lib/*/libOpenCL.so.1"))
    assert (root / "etc/OpenCL/vendors/nvidia.icd").read_text() == "libnvidia-opencl.so.1\n"


def test_it_is_small(container):
    def size(name):
        return int(subprocess.check_output(["du", "-sb", buildah("mount", name)]).split()[0])

    with container_of(BASE) as base:
        added = size(container) - size(base)
    print(f"it adds {added / MB:.1f} MB to its base")
    assert added < 60 * MB


def test_it_idles_in_little_memory(container, config):
    starts = []
    for _ in range(5):
        with serving(container, config) as server, poolserve.Client(server.health) as client:
            assert client.ready()
            starts.append(time.time() - server.started)
            time.sleep(1)
            status = Path(f"/proc/{server.pid}/status").read_text()
        resident = int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) * 1024
        assert resident < 40 * MB
    print(f"it is ready in {statistics.median(starts) * 1e3:.0f} ms, in {resident / MB:.1f} MB")
