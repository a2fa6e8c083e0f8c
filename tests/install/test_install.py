"""Each way of installing poolserve runs a real request outside the checkout: ./dev test-install."""

import base64
import json
import subprocess
import sys

import numpy as np
import pytest
from doc_pages import run_page
from harness import BIN, ROOT, Server

pytestmark = pytest.mark.timeout(1800)

POOLED = "float32[1, 2]: 5 7\n"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


def unpack(kind, folder):
    """Gives the installation's prefix."""
    (package,) = BIN.parent.glob(f"poolserve*.{kind}")
    if kind == "deb":
        assert "libgrpc++" in run("dpkg-deb", "--field", package, "Depends")
        run("dpkg-deb", "--extract", package, folder)
        return folder / "usr"
    run("tar", "-xf", package, "-C", folder, "--strip-components=1")
    return folder


@pytest.mark.parametrize("kind", ["deb", "tar.gz"])
def test_package(kind, tmp_path):
    prefix = unpack(kind, tmp_path)
    np.save("x.npy", np.array([[1, 3], [6, 6]], np.uint16))
    models = prefix / "share/doc/poolserve/examples/models"
    with Server("--models", models, program=prefix / "bin/poolserve") as installed:
        flags = f"run --model image_pyramid x.npy --json --server {installed.address}"
        reply = json.loads(run(prefix / "bin/poolctl", *flags.split()))
    assert reply["outputs"]["level_1"]["values"] == [4]


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_python_package(source, server, tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    if source == "git":
        wanted = f"git+file://{ROOT}#subdirectory=clients/python"
    else:
        run("venv/bin/pip", "install", "build")
        # With no flag, `build` makes the sdist and then the wheel from that.
        run("venv/bin/python", "-m", "build", "--outdir", "dist", ROOT / "clients/python")
        (wanted,) = tmp_path.glob("dist/*.whl")
    run("venv/bin/pip", "install", "--no-compile", wanted)
    script = f"import poolserve; print(poolserve.Client('{server.address}').reduce([1, 5], 'max'))"
    assert run("venv/bin/python", "-c", script) == "5\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/poolserve/py.typed"))


def build(source, *flags):
    run("cmake", "-G", "Ninja", "-S", source, "-B", "build", *flags)
    run("cmake", "--build", "build")


def write_project(folder, finding):
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(consumer LANGUAGES C CXX)
        {finding}
        add_subdirectory({ROOT}/examples/cpp examples)
    """)


def test_find_package(server, tmp_path):
    build(ROOT / "examples/cpp", f"-DCMAKE_PREFIX_PATH={unpack('tar.gz', tmp_path)}")
    assert run("build/engine_example") == POOLED
    assert run("build/client_example", server.address) == POOLED


def test_the_engine_needs_no_grpc(tmp_path):
    write_project(tmp_path, "find_package(poolserve 0.1 REQUIRED COMPONENTS engine)")
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("gRPC", "Protobuf")]
    build(".", f"-DCMAKE_PREFIX_PATH={unpack('deb', tmp_path)}", *hidden)
    assert run("build/examples/engine_example") == POOLED
    assert "grpc" not in run("ldd", "build/examples/engine_example")


def test_fetch_content(server, tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    fetching = f"""
        include(FetchContent)
        FetchContent_Declare(poolserve GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})
        FetchContent_MakeAvailable(poolserve)
    """
    write_project(tmp_path, fetching)
    build(".", "-DPOOLSERVE_ONE_SIMD_TARGET=ON")
    assert run("build/examples/engine_example") == POOLED
    assert run("build/examples/client_example", server.address) == POOLED


def test_grpcurl_and_go():
    with run_page("docs/other-languages.md") as names:
        printed = names["printed"]
    assert "poolserve.v1.PoolService" in printed.splitlines()
    assert base64.b64encode(np.float32([5, 3])).decode() in printed
    assert printed.endswith("[5 3]\n")
