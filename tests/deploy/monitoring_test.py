"""A real Prometheus scrapes two loaded replicas, and evaluates the dashboard, alerts and autoscaler."""

import json
import math
import re
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from local_cluster import DEPLOY, NAMESPACE, Node, fetch, new_address, output_of
from serving import Client, wait_until
from steady_load import TEXTS, Load

ALERTS = DEPLOY / "helm/monitoring/alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "helm/monitoring/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
GENERATION = ["Generated tokens a second", "Time to first token", "Time between tokens", "Cache slots in use"]
CHART_JOB = f"{NAMESPACE}/fuseline"


class Prometheus:
    """Has Compose's job, and beside it the one that the operator would make of the chart's ServiceMonitor."""

    def __init__(self, node, program, rendered, pods):
        self.address = new_address()
        self.rendered, self.pods = rendered, pods
        self.time = None  # Of every query, once it is set.
        config = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "500ms"}
        targets = [
            {"targets": [pod.endpoint("metrics")], "labels": {"__meta_kubernetes_pod_name": f"pod-{i}"}}
            for i, pod in enumerate(pods)
        ]
        config["scrape_configs"][0]["static_configs"] = targets
        relabelings = [
            {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in entry.items()}
            for entry in rendered.one("ServiceMonitor")["spec"]["endpoints"][0]["relabelings"]
        ]
        config["scrape_configs"].append(
            {"job_name": "operator", "static_configs": targets, "relabel_configs": relabelings}
        )
        folder = node.new_folder({"prometheus.yml": json.dumps(config), "alerts.yml": ALERTS.read_text()})
        self.process = node.run(
            program,
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={self.address}:9090",
        )
        self.process.wait_until(lambda: fetch(self.address, 9090, "/-/ready")[0] == 200, "it was ready")

    def ask(self, path, **parameters):
        status, body = fetch(self.address, 9090, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def series(self, query, **variables):
        """The labels and the value of each result, with Grafana's variables filled in."""
        variables = {"job": CHART_JOB, "instance": ".*", "model": ".*", "__rate_interval": "1m"} | variables
        query = re.sub(r"\$(\w+)", lambda name: variables[name[1]], query)
        results = self.ask("query", query=query, time=self.time or time.time())["result"]
        return [(result["metric"], float(result["value"][1])) for result in results]

    def values(self, query, **variables):
        return [value for _, value in self.series(query, **variables)]

    def panel(self, title, **variables):
        return [v for target in PANELS[title]["targets"] for v in self.values(target["expr"], **variables)]


@pytest.fixture(scope="module")
def prometheus(tool, bin_dir, release, tmp_path_factory):
    """It answers for a moment at which the replicas were under load, and all their calls have since ended."""
    autoscaling = {"enabled": True, "prometheus": "http://prometheus:9090"}
    rendered = release(monitoring={"serviceMonitor": True}, autoscaling=autoscaling)
    with Node(bin_dir / "fuseline", tmp_path_factory.mktemp("node")) as node:
        pods = [node.replica(rendered), node.replica(rendered)]
        running = Prometheus(node, tool("prometheus"), rendered, [pod.ready() for pod in pods])
        wait_until(lambda: running.values("count(count_over_time(fuseline_ready[1m]) > 1)") == [4], "scraped")
        with Load() as load:
            for pod in pods:
                load.add_grpc(pod.endpoint("grpc"), callers=3)
                load.add_http(pod.endpoint("http"))
            sampled = "count(sum by (job, instance) (rate(fuseline_kernel_flops_total[1m])) > 0)"
            wait_until(lambda: running.values(sampled) == [4], "kernels were sampled between scrapes")
            running.time = time.time()
        assert not load.failures
        # A scrape is stamped when it starts, so one that is under way could still add to that moment.
        later = f"count(timestamp(up) > {running.time})"
        wait_until(
            lambda: [r["value"][1] for r in running.ask("query", query=later)["result"]] == ["4"], "later"
        )
        yield running


@pytest.fixture(scope="module")
def generating(tool, bin_dir, chart, tmp_path_factory):
    """Likewise, for two replicas of a model that generates five tokens an input."""
    import task_checkpoints

    folder = tmp_path_factory.mktemp("models") / "tiny"
    task_checkpoints.write_generator(folder)
    settings = {"threads": 1, "max-new-tokens": 5}
    rendered = chart.render(
        models=[str(folder)], settings=settings, drain={"delay": 0}, monitoring={"serviceMonitor": True}
    )
    with Node(bin_dir / "fuseline", tmp_path_factory.mktemp("node")) as node, Load() as load:
        pods = [node.replica(rendered), node.replica(rendered)]
        running = Prometheus(node, tool("prometheus"), rendered, [pod.ready() for pod in pods])
        for pod in pods:
            client = load.enter_context(Client(pod.endpoint("grpc")))
            load.add_caller(lambda client=client: len(client.call("Generate", TEXTS).outputs))
        rates = [
            f"rate(fuseline_time_{gap}_seconds_count[1m]) > 0" for gap in ("to_first_token", "between_tokens")
        ]
        rising = f"count({' and '.join(rates)})"
        wait_until(lambda: running.values(rising) == [4], "tokens were made between scrapes")
        running.time = time.time()
        load.stopped.set()
        yield running


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_gives_finite_data(request, title):
    prometheus = request.getfixturevalue("generating" if title in GENERATION else "prometheus")
    for target in PANELS[title]["targets"]:
        for chosen in ({}, {"job": "fuseline"}, {"instance": "pod-1", "model": "tiny"}):
            series = prometheus.series(target["expr"], **chosen)
            assert series and all(math.isfinite(value) and value >= 0 for _, value in series)
            # Each line gets a legend of its own, from labels that it has.
            names = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
            assert len({tuple(labels[name] for name in names) for labels, _ in series}) == len(series)


def test_the_panels_agree_with_the_load(prometheus):
    panel = prometheus.panel
    assert panel("Ready replicas") == [2] and panel("Ready replicas", instance="pod-0") == [1]
    assert panel("Failed") == [0] and not panel("Calls", model="other")
    (calls,) = panel("Calls")
    for title in ("Calls by model", "Calls by replica"):
        assert sum(panel(title)) == pytest.approx(calls)
    # A scrape is not atomic, so two series may be a few calls apart.
    assert panel("Inputs a second") == [pytest.approx(calls * len(TEXTS), rel=0.1), 0]
    (inputs,) = panel("Inputs in a batch")
    tokens_an_input = sum(len(text.replace(" ", "")) + 2 for text in TEXTS) / len(TEXTS)
    (budget,) = prometheus.values("max(fuseline_max_batch_tokens)")
    assert panel("Batch fill") == [pytest.approx(inputs * tokens_an_input / budget, rel=0.1)]
    assert sum(panel("Time by kernel")) == pytest.approx(1)
    assert 1e-5 < max(panel("TFLOP/s by kernel")) < 10  # Of one core.


def test_the_dashboards_menus_list_what_runs(prometheus):
    menus = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            menus[variable["name"]] = {labels[label] for labels, _ in prometheus.series(query)}
    assert menus == {"job": {"fuseline", CHART_JOB}, "instance": {"pod-0", "pod-1"}, "model": {"tiny"}}


def test_panels_have_places_of_their_own():
    boxes = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) < 24
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(boxes)


def test_the_autoscaler_reads_the_queue_time(prometheus):
    query = prometheus.rendered.one("ScaledObject")["spec"]["triggers"][0]["metadata"]["query"]
    (seconds,) = prometheus.values(query)
    assert seconds > 0 and [seconds] == pytest.approx(prometheus.panel("Queue time, mean"), rel=0.01)
    assert prometheus.values(query.replace('!~"tokenize|decode"', '="decode"')) == [0]  # Idle.
    assert prometheus.values(query.replace(CHART_JOB, "other")) == []  # Not scraped.


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_reads_series_that_exist_and_is_quiet_when_all_is_well(prometheus, rule):
    selectors = re.findall(r"\w+\{.*?\}", rule["expr"])
    assert selectors and all(prometheus.values(selector) for selector in selectors)
    assert prometheus.values(rule["expr"]) == []
    assert rule["alert"] in [loaded["name"] for loaded in prometheus.ask("rules")["groups"][0]["rules"]]


def test_promtool_finds_no_fault_in_the_metrics(tool, prometheus):
    text = prometheus.pods[0].metrics()
    assert "fuseline_kernel_flops_total{" in text
    output_of(tool("promtool"), "check", "metrics", input=text)


def test_promtool_sees_each_alert_fire_and_stay_quiet(tool):
    cases = Path(__file__).with_name("alert_cases.yml")
    checks = [
        check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    covered = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert covered == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
    assert "SUCCESS" in output_of(tool("promtool"), "test", "rules", cases)


def test_every_alert_is_documented():
    manual = (DEPLOY.parent / "docs/metrics.md").read_text()
    assert re.findall(r"^\| `(Fuseline\w+)`", manual, re.MULTILINE) == [rule["alert"] for rule in RULES]


def test_the_process_metrics_agree_with_the_kernel(prometheus):
    pod = prometheus.pods[0]
    found = {
        name: float(value) for name, value in re.findall(r"^process_(\w+) (.+)", pod.metrics(), re.MULTILINE)
    }
    proc = Path(f"/proc/{pod.process.pid}")
    kilobytes = int(re.search(r"VmRSS:\s*(\d+)", (proc / "status").read_text())[1])
    ticks = sum(map(int, (proc / "stat").read_text().split()[13:15]))
    assert found == {
        "resident_memory_bytes": pytest.approx(kilobytes * 1024, rel=0.1),
        "cpu_seconds_total": pytest.approx(ticks / 100, abs=0.1),
        "open_fds": pytest.approx(len(list((proc / "fd").iterdir())), abs=3),
        "max_fds": int(re.search(r"Max open files\s*(\d+)", (proc / "limits").read_text())[1]),
        "start_time_seconds": pytest.approx(pod.started, abs=5),
    }
