"""TLS, mutual TLS and the token."""

import shutil
import subprocess

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import BIN, environment, wait_until
from raw_calls import Stub, api, fails, request, value

REQUEST = request(np.arange(4, dtype=np.float32))


def credentials(folder, root="ca", client=None):
    pair = [(folder / f"{client}.{kind}").read_bytes() for kind in ("key", "pem")] if client else []
    return grpc.ssl_channel_credentials((folder / f"{root}.pem").read_bytes(), *pair)


def tls_flags(folder, cert="server", key="server"):
    return ["--tls-cert", folder / f"{cert}.pem", "--tls-key", folder / f"{key}.key"]


def works(stub, **options):
    try:
        return value(stub.Run(REQUEST, **options)) == [6]
    except grpc.RpcError:
        return False


def test_every_service_but_health_needs_the_token(start_server, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    stub = Stub(start_server("--token-file", tmp_path / "token").address)
    methods = api.DESCRIPTOR.services_by_name["PoolService"].methods
    paths = [f"/poolserve.v1.PoolService/{method.name}" for method in methods] + [
        "/inference.GRPCInferenceService/ModelInfer",
        "/inference.GRPCInferenceService/ServerMetadata",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ]
    for path in paths:
        for header in (
            None,
            "sesame",
            "Bearer ",
            "Bearer sesam",
            "Bearer sesame2",
            "Bearer SESAME",
        ):
            with fails("UNAUTHENTICATED"):
                stub.channel.unary_unary(path)(b"", metadata=header and [("authorization", header)])
    assert works(stub, metadata=[("authorization", "Bearer sesame")])
    assert works(stub, metadata=[("authorization", "bearer sesame")])
    assert (
        health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest()).status == 1
    )


def test_the_token_is_reloaded(start_server, tmp_path):
    (tmp_path / "token").write_text("old")
    stub = Stub(start_server("--token-file", tmp_path / "token").address)
    (tmp_path / "token").write_text("new")
    wait_until(lambda: works(stub, metadata=[("authorization", "Bearer new")]), "the new token")
    assert not works(stub, metadata=[("authorization", "Bearer old")])


def test_mutual_tls_lets_in_only_clients_of_its_roots(start_server, certificates):
    address = start_server(
        *tls_flags(certificates), "--tls-client-ca", certificates / "ca.pem"
    ).address
    assert works(Stub(address, credentials(certificates, client="client")))
    assert not works(Stub(address, credentials(certificates, client="stranger")))
    assert not works(Stub(address, credentials(certificates)))
    assert not works(Stub(address))


def test_certificates_are_reloaded(start_server, certificates, tmp_path):
    def install(name):
        for kind in ("key", "pem"):
            shutil.copy(certificates / f"{name}.{kind}", tmp_path / f"server.{kind}")

    install("server")
    address = start_server(*tls_flags(tmp_path)).address
    connected = Stub(address, credentials(certificates))
    assert works(connected)
    install("stranger")
    wait_until(lambda: works(Stub(address, credentials(certificates, "other_ca"))), "the new one")
    assert not works(Stub(address, credentials(certificates)))
    assert works(connected)


@pytest.mark.parametrize(
    ("cert", "key", "cause"), [("server", "client", "client.key"), ("gone", "server", "gone.pem")]
)
def test_bad_certificates_stop_the_start(certificates, cert, key, cause):
    command = [BIN / "poolserve", "--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    command += tls_flags(certificates, cert, key)
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=100)
    assert done.returncode == 1 and cause in done.stderr
