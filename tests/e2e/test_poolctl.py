import json
import os
import pty
import subprocess

import numpy as np
import pytest
from harness import BIN, environment, free_address
from numpy.testing import assert_allclose, assert_array_equal

X = np.random.default_rng(0).standard_normal((2, 3, 8, 6), np.float32)
MAX = [{"fn": "max", "reduce": {}}]


@pytest.fixture
def poolctl(server, tmp_path, monkeypatch):
    """Runs a command line in a folder that has x.npy and max.json, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    (tmp_path / "max.json").write_text(json.dumps(MAX))

    def run(line, status=0, stderr=subprocess.PIPE, **variables):
        done = subprocess.run(
            [BIN / "poolctl", *line.split()],
            env=environment(**{"POOLSERVE_SERVER": server.address} | variables),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.mark.parametrize("where", ["", "--local"])
@pytest.mark.parametrize(
    ("line", "step"),
    [
        (
            "pool max --kernel 3 --stride 2 --pad 1",
            {"fn": "max", "pool": {"kernel": [3, 3], "strides": [2, 2], "pads": [1] * 4}},
        ),
        (
            "pool MEAN --kernel 2,3 --pad 1,0 --ceil-mode --count-include-pad --layout nhwc",
            {
                "fn": "mean",
                "pool": {"kernel": [2, 3], "pads": [1, 0, 1, 0], "axes": [1, 2]}
                | {"ceil_mode": True, "count_include_pad": True},
            },
        ),
        (
            "pool std --kernel 3 --pad 2,0 --axes -2 --correction 1 --min-count 2 --fill -1",
            {"fn": "std", "pool": {"kernel": [3], "pads": [2, 0], "axes": [2]}}
            | {"correction": 1, "min_count": 2, "fill": -1},
        ),
        (
            "pool argmin --kernel 2 --dilation 2 --auto-pad same-lower --last-index",
            {"fn": "argmin", "last_index": True}
            | {"pool": {"kernel": [2, 2], "dilations": [2, 2], "auto_pad": "same_lower"}},
        ),
        ("pool lp -p 3 --output-size 3", {"fn": "lp", "p": 3, "pool": {"output_size": [3, 3]}}),
        (
            "reduce sum --axes -1,-2 --keepdims --dtype int8 --rounding toward_zero --skip-nan",
            {"fn": "sum", "reduce": {"axes": [2, 3], "keepdims": True}}
            | {"dtype": "int8", "rounding": "toward_zero", "skip_nan": True},
        ),
        (
            "reduce mean --axes 1 --mask m.npy --weights w.npy",
            {"fn": "mean", "reduce": {"axes": [1]}, "mask": "m", "weights": "w"},
        ),
        (
            "segment max --axis 2 --offsets o.npy --indices i.npy",
            {"fn": "max", "segment": {"axis": 2, "offsets": "o", "indices": "i"}},
        ),
        (
            "normalize l1 --axis 2 --keep-first 3 --eps 2",
            {"fn": "l1", "normalize": {"axis": 2, "keep_first": 3}, "eps": 2},
        ),
    ],
)
def test_flags_make_the_step(poolctl, client, where, line, step):
    others = {"m": [[1, 0, 1]], "w": [[0.5, 1, 2]], "o": [0, 1, 3], "i": [7, 0, 4]}
    others = {name: value for name, value in others.items() if f"{name}.npy" in line.split()}
    for name, value in others.items():
        np.save(name, value)
    poolctl(f"{line} x.npy -o y.npy {where}")
    assert_array_equal(np.load("y.npy"), client.run([step], X, **others), strict=True)


@pytest.mark.parametrize("save", [np.asfortranarray, lambda a: a.astype(">f4")])
def test_any_npy_may_be_replaced_by_its_result(poolctl, save):
    np.save("x.npy", save(X))
    poolctl("reduce max --axes 1 x.npy -o x.npy")
    assert_array_equal(np.load("x.npy"), X.max(1))


@pytest.mark.parametrize(
    ("dtype", "values", "shown"),
    [
        ("float32", [0.1, np.nan, -np.inf], [0.1, "NaN", "-Infinity"]),
        ("float16", [-1.5, 2**-24, np.inf], [-1.5, 5.9604645e-08, "Infinity"]),
        ("bfloat16", [-2.5], [-2.5]),
        ("int64", [2**63 - 1], [2**63 - 1]),
        ("int8", [-7], [-7]),
        ("bool", [1, 0], [True, False]),
    ],
)
def test_values_as_json(poolctl, dtype, values, shown):
    np.save("x.npy", np.array(values, dtype))
    output = json.loads(poolctl("pool first --kernel 1 x.npy --json"))["outputs"]["y"]
    assert output == {"dtype": dtype, "shape": [len(values)], "values": shown}


def test_values_as_text(poolctl):
    np.save("codes.npy", np.array([[1, 2], [3, 4]], np.uint8))
    text = poolctl("pool max --kernel 1 codes.npy --scale 0.5 --zero-point 3")
    assert text == "y uint8[2, 2], scale 0.5, zero point 3\n  1 2\n  3 4\n"
    assert "gives all 288" in poolctl("pool max --kernel 1 x.npy")


def test_several_outputs_go_to_a_folder(poolctl, tmp_path):
    def write(*names):
        pipelines = [{"name": name, "steps": MAX} for name in names]
        (tmp_path / "two.json").write_text(json.dumps({"pipelines": pipelines}))

    write("a", "b")
    poolctl("run --steps two.json x=x.npy -o out")
    assert_allclose([np.load("out/a.npy"), np.load("out/b.npy")], X.max())
    assert "folder" in poolctl("run --steps two.json x.npy -o y.npy", status=1)
    write("a", "../b")
    assert "../b" in poolctl("run --steps two.json x.npy -o out", status=1)
    assert not (tmp_path / "b.npy").exists()


@pytest.mark.parametrize("where", ["", "--local"])
def test_explain(poolctl, tmp_path, where):
    (tmp_path / "pool.json").write_text('{"fn": "max", "pool": {"kernel": [2, 2]}}')
    text = poolctl(f"explain --steps pool.json float16:-1,3,8,6 {where}")
    assert "y float16[?, 3, 4, 3]" in text
    assert "not yet known" in text
    known = json.loads(poolctl(f"explain --steps pool.json x.npy --json {where}"))
    assert known["steps"][0]["algorithm"] in poolctl("info")


def test_resident_tensors(poolctl):
    handle = poolctl("put x.npy --lifetime 600").strip()
    poolctl(f"pool max --kernel 8,6 {handle} -o y.npy")
    assert_array_equal(np.load("y.npy"), X.max((2, 3), keepdims=True))
    poolctl(f"delete {handle}")
    assert "NOT_FOUND" in poolctl(f"reduce max {handle}", status=1)


def test_a_long_upload_shows_progress_on_a_terminal(poolctl):
    np.save("big.npy", np.zeros(4 << 20, np.uint8))
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as terminal, os.fdopen(theirs):
        poolctl("put big.npy --lifetime 1", stderr=theirs)
        assert b"of 4 MiB" in terminal.read(4096)


@pytest.mark.parametrize("mode", ["", "--stream", "--rate 200", "--resident", "--shared-memory"])
def test_bench(poolctl, start_server, socket_address, mode):
    server = start_server("--shm-listen", socket_address)
    flags = f"-s {socket_address} --concurrency 2 --duration 0.2 --warm-up 0 --json {mode}"
    report = json.loads(poolctl(f"bench --steps max.json float32:4,64 {flags}"))
    assert report["failed"] == 0
    # One untimed request comes first. A stalled machine may complete no other.
    assert report["completed"] < server.metric("poolserve_requests_total")
    assert (report["completed"] > 0) == (0 < report["p50_seconds"] <= report["p99_seconds"])


def test_the_command_line_beats_variables_which_beat_the_file(poolctl, server, tmp_path):
    dead = free_address()
    (tmp_path / "live.toml").write_bytes(f'\ufeffServer = "{server.address}"\r\n'.encode())
    assert poolctl("health --config live.toml", POOLSERVE_SERVER="") == "ready\n"
    assert poolctl("health", POOLSERVE_SERVER="", POOLSERVE_CLIENT_CONFIG="live.toml") == "ready\n"
    assert dead in poolctl("health --config live.toml", status=1, POOLSERVE_SERVER=dead)
    assert poolctl(f"health --server {server.address}", POOLSERVE_SERVER=dead) == "ready\n"
    (tmp_path / "typo.toml").write_text("sever = 1\n")
    assert "sever" in poolctl("health --config typo.toml", status=2)


@pytest.mark.parametrize(
    ("line", "status", "advice"),
    [
        ("", 2, "--help"),
        ("reduce max", 2, "input"),
        ("reduce max absent.npy", 1, "absent.npy"),
        ("reduce median x.npy", 1, "one of max, min"),
        ("reduce max float32:3", 1, "name a .npy file"),
        ("reduce max x.npy --device opencl:99", 1, "poolctl info"),
        ("pool max x.npy --kernel 2 --layout WHAT", 2, "NHWC"),
        ("run x.npy", 1, "--model NAME or --steps FILE"),
        ("run --steps x.npy x.npy", 1, "x.npy"),
        ("info --local", 1, "needs a server"),
    ],
)
def test_errors_say_what_to_do(poolctl, line, status, advice):
    assert advice in poolctl(line, status)


def test_an_unknown_command_gives_the_help(poolctl):
    text = poolctl("redcue max x.npy", status=2)
    assert "Reduce whole axes" in text
    assert 'no command "redcue"' in text


def test_an_input_that_no_step_names_gives_a_warning(poolctl):
    line = 'run --steps [{"fn":"max","reduce":{},"mask":"m"}] x.npy m=x.npy forgotten=x.npy'
    assert poolctl(line, stderr=subprocess.STDOUT).startswith(
        'poolctl: warning: no step names the input "forgotten"\ny float32[]'
    )


def test_no_server(poolctl):
    assert "--local" in poolctl(f"reduce max x.npy -s {free_address()}", status=1)


def test_help_and_version(poolctl, client):
    assert poolctl("--version") == f"poolctl {client.info().version}\n"
    assert "poolctl pool max --kernel 3" in poolctl("pool --help")


def test_mutual_tls_and_a_token(poolctl, guarded_server, certificates):
    flags = f"""-s {guarded_server.address} --ca-file {certificates}/ca.pem
                --cert-file {certificates}/client.pem --key-file {certificates}/client.key"""
    assert "--token-file" in poolctl(f"reduce max x.npy {flags}", status=1)
    assert "float32" in poolctl(f"reduce max x.npy {flags} --token-file {certificates}/token")
