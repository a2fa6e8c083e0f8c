"""The dashboard, the rules and the histograms, through a real Prometheus."""

import bisect
import json
import re
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict

import numpy as np
import promql_parser
import pytest
import yaml
from daemons import DEPLOY, daemon, tool
from harness import ROOT, Server, free_address, wait_until

import poolserve
from poolserve import steps

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
RULE_FILE = DEPLOY / "prometheus/rules.yml"
RULES = [rule for g in yaml.safe_load(RULE_FILE.read_text())["groups"] for rule in g["rules"]]
RECORDS = [rule["record"] for rule in RULES if "record" in rule]


def fetch(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}") as reply:
        return reply.read().decode()


def as_grafana_would(query):
    for name, value in {"$job": "poolserve", "$instance": ".*", "$__rate_interval": "5m"}.items():
        query = query.replace(name, value)
    return query


class Prometheus:
    def __init__(self):
        self.address = free_address()

    def api(self, path, **parameters):
        path = f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(self.address, path))["data"]

    def query(self, query):
        """Each series' labels and value."""
        result = self.api("query", query=as_grafana_would(query))["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def scraped_after(self, moment):
        try:
            return bool(self.query(f"timestamp(up) > {moment} and up == 1"))
        except urllib.error.URLError:
            return False


def send_mixed_requests(client, rounds):
    x = np.ones((1, 8, 32, 32), np.float32)
    for _ in range(rounds):
        client.max_pool(x, 2)
        client.reduce(x, "mean", 1)
        with pytest.raises(poolserve.Error):
            client.reduce(x, "mean", 9)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A server, and a Prometheus that has scraped it before and after some traffic."""
    folder = tmp_path_factory.mktemp("prometheus")
    prometheus = Prometheus()
    with Server() as server, server.client() as client:
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(RULE_FILE.parent / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [server.metrics_address]}]
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        with daemon(
            "prometheus",
            f"--config.file={folder}/config.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={prometheus.address}",
        ) as check_running:

            def await_scrape():
                now = time.time()
                wait_until(lambda: check_running() or prometheus.scraped_after(now), "a scrape")

            for _ in range(2):
                send_mixed_requests(client, 50)
                await_scrape()
            recorded = " and on () ".join(f"{name} > 0" for name in RECORDS)
            wait_until(lambda: prometheus.query(recorded), "every recording rule to give data")
            yield server, prometheus, await_scrape


def promtool(*arguments, **options):
    done = subprocess.run(
        [tool("promtool"), *arguments], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_config_is_valid_and_every_rule_passes_its_tests():
    cases = DEPLOY / "prometheus/rules_test.yml"
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    promtool("test", "rules", cases)
    fired = {
        case["alertname"]
        for test in yaml.safe_load(cases.read_text())["tests"]
        for case in test.get("alert_rule_test", [])
        if case.get("exp_alerts")
    }
    assert fired == {rule["alert"] for rule in RULES if "alert" in rule}


def test_the_metrics_pass_promtool(watched):
    server, _, _ = watched
    promtool("check", "metrics", input=fetch(server.metrics_address, "/metrics"))


def test_the_docs_list_every_family_and_rule(watched):
    server, _, _ = watched
    families = re.findall(r"^# TYPE (\w+)", fetch(server.metrics_address, "/metrics"), re.M)
    page = (ROOT / "docs/monitoring.md").read_text()
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.M))
    rules = {rule.get("record") or rule["alert"] for rule in RULES}
    # prometheus-cpp adds families about its own work.
    ours = {name for name in families if not name.startswith("exposer_")}
    assert set(re.findall(r"`([\w:]+)`", cells)) == ours | rules


def test_every_query_selects_only_series_that_exist(watched):
    _, prometheus, _ = watched
    selectors = []

    def collect(node):
        node = getattr(node, "vector_selector", node)
        if isinstance(node, promql_parser.VectorSelector):
            selectors.append(node)

    for source in TARGETS + RULES:
        promql_parser.walk(promql_parser.parse(as_grafana_would(source["expr"])), collect)
    assert len(selectors) >= len(TARGETS + RULES)
    for selector in selectors:
        # A sound server has no series for the statuses of its own faults.
        wanted = re.sub(r'status=~"INTERNAL[^"]*"', 'status!=""', str(selector))
        assert prometheus.query(wanted), f"nothing matches {selector}"


def test_every_panel_has_data_with_the_labels_of_its_legend(watched):
    _, prometheus, _ = watched
    for target in TARGETS:
        numbers = [labels for labels, value in prometheus.query(target["expr"]) if value >= 0]
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert numbers, f"no data for {target['expr']}"
        assert all(legend <= labels.keys() for labels in numbers), target


def test_the_dashboards_variables_have_values(watched):
    _, prometheus, _ = watched
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            assert prometheus.query(selector)[0][0][label]


def test_every_rule_evaluates_and_no_alert_is_raised(watched):
    _, prometheus, _ = watched

    def loaded():
        return [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]

    wait_until(lambda: all(rule["health"] != "unknown" for rule in loaded()), "an evaluation")
    assert [rule["health"] for rule in loaded()] == ["ok"] * len(RULES)
    for rule in RULES:
        # A busy machine may make the queue slow.
        if rule.get("alert") not in (None, "PoolserveQueueing"):
            assert not prometheus.query(rule["expr"]), rule["alert"]


def test_the_p99_is_within_a_bucket_of_the_times_in_the_replies(watched, rng):
    server, prometheus, await_scrape = watched
    name = "poolserve_stage_duration_seconds_bucket"
    await_scrape()
    ((_, before),) = prometheus.query("timestamp(up)")

    # The tail is a few large requests, resident so that they are nearly all queue and compute.
    times = defaultdict(list)
    with server.client() as client:
        tensors = [client.put(np.ones((rows, 4096), np.float32)) for rows in (1, 64, 2048)]
        for x in rng.choice(len(tensors), 1000, p=[0.8, 0.17, 0.03]):
            result = client.call({"y": [steps.reduce("log_sum_exp", [1])]}, {"x": tensors[x]})
            times["queue"].append(result.queue_seconds)
            times["compute"].append(result.compute_seconds)
            times["request"].append(result.queue_seconds + result.compute_seconds)
    await_scrape()

    buckets = {
        stage: f'{name}{{stage="{stage}"}} - {name}{{stage="{stage}"}} @ {before}'
        for stage in ("queue", "compute")
    }
    buckets["request"] = 'poolserve_request_duration_seconds_bucket{op="reduce_log_sum_exp"}'
    for what, query in buckets.items():
        counts = sorted((float(labels["le"]), count) for labels, count in prometheus.query(query))
        assert counts[-1][1] == len(times[what])
        bounds = [bound for bound, _ in counts]
        ((_, estimate),) = prometheus.query(f"histogram_quantile(0.99, {query})")
        exact = np.quantile(times[what], 0.99, method="inverted_cdf")
        print(f"{what}: p99 {estimate:.3g} s from the histogram, {exact:.3g} s from the replies")
        assert abs(bisect.bisect_left(bounds, estimate) - bisect.bisect_left(bounds, exact)) <= 1
