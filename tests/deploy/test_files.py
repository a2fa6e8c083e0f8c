"""The Dockerfile, the Compose file and the manifests, checked without an engine or a cluster."""

import json
import os
import re
import secrets
import subprocess

import pytest
import yaml
from daemons import DEPLOY, daemon
from harness import BIN, ROOT, Server, free_address, make_certificate, wait_until

KUBERNETES = DEPLOY / "kubernetes"
# Their schemas come with their operators.
CUSTOM_KINDS = {"PrometheusRule", "ServiceMonitor", "ServingRuntime"}


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def load(text):
    return list(yaml.safe_load_all(text))


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    """The objects of each way to deploy, by its name."""
    found = {}
    for name in ("base", "gpu"):
        folder = tmp_path_factory.mktemp(name)
        path = os.path.relpath(KUBERNETES, folder)
        overlay = {
            "resources": [f"{path}/{name}"],
            "components": [f"{path}/tls", f"{path}/monitoring"],
        }
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        found[name] = load(run("kustomize", "build", KUBERNETES / name))
        found[f"{name}-components"] = load(run("kustomize", "build", folder))
    found["sidecar"] = load((KUBERNETES / "sidecar.yaml").read_text())
    (runtime,) = load((KUBERNETES / "serving-runtime.yaml").read_text())
    pod = {"containers": runtime["spec"]["containers"]}
    found["kserve"] = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": pod}]
    return found


def built_in(objects):
    return yaml.safe_dump_all(item for item in objects if item["kind"] not in CUSTOM_KINDS)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Calls a real API server, which has no nodes."""
    folder = tmp_path_factory.mktemp("api")
    store, peer = (f"http://{free_address()}" for _ in range(2))
    api, token = free_address(), secrets.token_hex()
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "key")
    command = ["kubectl", f"--kubeconfig={os.devnull}", f"--server=https://{api}"]
    command += [f"--token={token}", f"--certificate-authority={folder}/apiserver.crt"]
    command += [f"--cache-dir={folder}/cache"]
    with (
        daemon(
            "etcd",
            f"--data-dir={folder}/data",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
        ),
        daemon(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--cert-dir={folder}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={api.rsplit(':', 1)[1]}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={folder}/tokens",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=test",
            f"--service-account-key-file={folder}/key",
            f"--service-account-signing-key-file={folder}/key",
        ) as check_running,
    ):

        def ready():
            check_running()
            probe = subprocess.run([*command, "get", "--raw=/readyz"], capture_output=True)
            return probe.returncode == 0

        wait_until(ready, "the API server", seconds=10)
        yield lambda *arguments, **options: run(*command, *arguments, **options)


def test_the_dockerfile_passes_hadolint():
    run("hadolint", DEPLOY / "Dockerfile")


@pytest.fixture(scope="module")
def services():
    compose = ["docker-compose", "--file", DEPLOY / "compose.yaml", "--profile", "*"]
    return json.loads(run(*compose, "config", "--format", "json"))["services"]


def test_compose_publishes_on_loopback_and_mounts_files_that_exist(services):
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        mounts = [mount for mount in service.get("volumes", []) if mount["type"] == "bind"]
        assert all(mount["read_only"] and os.path.exists(mount["source"]) for mount in mounts)


def test_the_demo_load_runs(services):
    command = services["load"]["command"]
    words = [word for word in command if not word.startswith(("--server", "--duration"))]
    with Server("--models", ROOT / "examples/models") as server:
        run(BIN / "poolctl", *words, "--server", server.address, "--duration=0.3")
        assert server.metric("poolserve_requests_total", status="OK") > 0


def test_the_manifests_fit_the_schemas(variants, tmp_path):
    for name, objects in variants.items():
        (tmp_path / f"{name}.yaml").write_text(built_in(objects))
    run("kubernetes-validate", "--strict", *tmp_path.iterdir())


def test_an_api_server_admits_them_as_restricted_pods(variants, kubectl):
    level = "pod-security.kubernetes.io/{}=restricted"
    for name, objects in variants.items():
        kubectl("create", "namespace", name)
        kubectl("label", "namespace", name, level.format("enforce"), level.format("warn"))
        kubectl("apply", "-n", name, "--warnings-as-errors", "-f-", input=built_in(objects))


def test_applying_again_keeps_the_token(variants, kubectl):
    kubectl("create", "namespace", "token")
    apply = ["apply", "-n", "token", "-f-"]
    secret = ["-n", "token", "secret", "poolserve-token"]
    kubectl(*apply, input=built_in(variants["base"]))
    kubectl("patch", *secret, "--patch-file=/dev/stdin", input="stringData: {token: abc}")
    kubectl(*apply, input=built_in(variants["base"]))
    assert kubectl("get", *secret, "-ojsonpath={.data.token}") == "YWJj"


def test_the_prometheus_rule_holds_the_rules():
    (rule,) = load(run(KUBERNETES / "monitoring/prometheus-rule.sh"))
    assert [rule["spec"]] == load((DEPLOY / "prometheus/rules.yml").read_text())


def test_a_pods_settings_suit_the_server(variants, tmp_path):
    (deployment,) = (item for item in variants["base-components"] if item["kind"] == "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    usage = run(BIN / "poolserve", "--help")
    assert all(re.search(rf"\b{name}\b", usage) for name in env)
    drain = float(env["POOLSERVE_DRAIN_DELAY"]) + float(env["POOLSERVE_DRAIN_TIMEOUT"])
    assert drain < pod["terminationGracePeriodSeconds"]

    for name in ("tls", "token"):
        (tmp_path / name).mkdir()
    make_certificate(tmp_path / "tls", "ca")
    make_certificate(tmp_path / "tls", "tls", issuer="ca")
    (tmp_path / "tls/tls.pem").rename(tmp_path / "tls/tls.crt")
    (tmp_path / "token/token").write_text("secret")
    env = {name: value.replace("/etc/poolserve", str(tmp_path)) for name, value in env.items()}
    health = free_address()
    with Server("--health-listen", health, "--drain-delay=0", env=env) as server:
        # As the kubelet does: without TLS or a token.
        run(BIN / "poolctl", "health", "--server", health)
        with server.client(ca_file=tmp_path / "tls/ca.pem", token="secret") as client:
            assert client.reduce([1, 2], "sum") == 3
