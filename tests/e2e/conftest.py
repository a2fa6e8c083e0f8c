import contextlib
import tempfile

import numpy as np
import pytest
from harness import Server, make_certificate


@pytest.fixture(scope="session")
def server():
    """A server with default flags, which tests share."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def start_server():
    """Starts servers, with Server's arguments, that last for one test."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Server(*flags, **options))


@pytest.fixture
def socket_address():
    """An unused "unix:PATH". One under tmp_path could be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"unix:{folder}/socket"


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder of NAME.pem and NAME.key: ca signs server and client; other_ca signs stranger."""
    folder = tmp_path_factory.mktemp("certificates")
    for root, names in {"ca": ["server", "client"], "other_ca": ["stranger"]}.items():
        make_certificate(folder, root)
        for name in names:
            make_certificate(folder, name, issuer=root)
    return folder


@pytest.fixture(scope="session")
def guarded_server(certificates):
    """A server that wants a certificate from ca, and the token "secret" in the file `token`."""
    (certificates / "token").write_text("secret\n")
    files = {"--tls-cert": "server.pem", "--tls-key": "server.key", "--tls-client-ca": "ca.pem"}
    files["--token-file"] = "token"
    with Server(*(f"{flag}={certificates / name}" for flag, name in files.items())) as running:
        yield running


@pytest.fixture
def rng():
    return np.random.default_rng(0)
