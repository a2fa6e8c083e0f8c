"""Several replicas, behind HAProxy with deploy/haproxy.cfg and without a proxy."""

import contextlib
import functools
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from daemons import DEPLOY, daemon
from harness import BIN, Server, free_address, wait_until

import poolserve

pytestmark = pytest.mark.timeout(600)


class Replica:
    def __init__(self):
        self.address, self.health = free_address(), free_address()
        self.start()

    def start(self):
        flags = ["--health-listen", self.health, "--drain-delay", 2, "--threads", 1]
        self.server = Server(*flags, address=self.address)

    def served(self):
        return int(self.server.metric("poolserve_requests_total", status="OK"))

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()


@pytest.fixture
def fleet(tmp_path):
    """The proxy's address, and the replicas."""
    with contextlib.ExitStack() as stack:
        address = free_address()
        config = (DEPLOY / "haproxy.cfg").read_text().replace("127.0.0.1:8001", address)
        replicas = []
        for name in "abc":
            replicas.append(replica := Replica())
            stack.callback(replica.kill)
            port = replica.health.rsplit(":", 1)[1]
            config = config.replace(f"pool-{name}:8001 port 8003", f"{replica.address} port {port}")
        (tmp_path / "haproxy.cfg").write_text(config)
        check_running = stack.enter_context(daemon("haproxy", "-f", tmp_path / "haproxy.cfg"))
        with poolserve.Client(address) as client:
            wait_until(lambda: check_running() or client.ready(), "the proxy")
        yield address, replicas


@contextlib.contextmanager
def load(address, retries):
    """Six threads on one connection check every answer. Gives a wait that fails when they do."""
    done = threading.Event()

    def send(client, seed):
        # Replies range from one frame to many, so that some are cut off in the middle.
        x = np.random.default_rng(seed).standard_normal((5 ** (seed % 3), 2, 8192), np.float32)
        expected = x.max(1)
        for count in range(200_000):
            if done.wait(0.002):  # Leaves a small machine some time for restarts.
                return count
            assert np.array_equal(client.reduce(x, "max", 1), expected)
        raise AssertionError("the test outlasted its load")

    with poolserve.Client(address, retries=retries) as client, ThreadPoolExecutor(6) as pool:
        senders = [pool.submit(send, client, seed) for seed in range(6)]

        def await_requests(replica, count):
            goal = replica.served() + count

            def reached():
                time.sleep(0.1)  # A scrape costs as much as many requests.
                return any(s.result() for s in senders if s.done()) or replica.served() >= goal

            wait_until(reached, "the replica to get its share", seconds=10)

        try:
            yield await_requests
        finally:
            done.set()
        print(f"{sum(sender.result() for sender in senders)} requests, and none failed")


def test_replicas_share_the_load_and_a_rolling_restart_fails_no_request(fleet):
    address, replicas = fleet
    with load(address, retries=0) as await_requests:
        await_requests(replicas[0], 100)
        served = [replica.served() for replica in replicas]
        print(f"the replicas served {served}")
        assert min(served) > sum(served) / 6
        for replica in replicas:
            assert replica.server.stop() == 0
            replica.start()
            await_requests(replica, 20)


def test_clients_that_retry_lose_nothing_to_a_kill(fleet):
    address, replicas = fleet
    with load(address, retries=4) as await_requests:
        for replica in replicas:
            await_requests(replica, 20)
            replica.kill()
            await_requests(replicas[replicas.index(replica) - 1], 20)
            replica.start()


def test_clients_spread_their_calls_over_the_hosts_of_one_address(start_server, tmp_path):
    servers = [start_server() for _ in range(2)]
    # As dns:///NAME:PORT would resolve.
    address = "ipv4:" + ",".join(server.address for server in servers)

    def all_served(op):
        return all(server.metric("poolserve_requests_total", op=op) for server in servers)

    with poolserve.Client(address) as client:
        wait_until(lambda: client.reduce([1], "max") and all_served("reduce_max"), "both", 5)

    (tmp_path / "steps.json").write_text('[{"fn": "min", "reduce": {}}]')
    bench = ["bench", "--steps", tmp_path / "steps.json", "int8:4", "--duration=0.1", "-s", address]
    send = functools.partial(subprocess.check_output, [BIN / "poolctl", *bench])
    wait_until(lambda: send() and all_served("reduce_min"), "both", 1)
