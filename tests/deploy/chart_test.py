"""What the chart renders, held to Helm's and Kubernetes' own rules."""

import json
import re
import sys

import pytest
import yaml
from local_cluster import DEPLOY, NAMESPACE, output_of

EVERYTHING = {
    "models": ["e5=intfloat/e5-small-v2", {"model": "dslim/bert-base-NER", "max-input-tokens": 128}],
    "settings": {"max_queued_bytes": 4_000_000_000, "precision": "int8"},
    "image": {"pullSecrets": ["registry"]},
    "gpu": {"count": 2},
    "service": {"type": "LoadBalancer", "annotations": {"internal": "true"}},
    "apiKey": {"secret": "key"},
    "tls": {"secret": "tls", "clientCa": {"secret": "ca"}},
    "hubToken": {"secret": "hub"},
    "cache": {"claim": "models"},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "watch"}},
    "autoscaling": {"enabled": True, "prometheus": "http://prometheus:9090", "authenticationRef": "reader"},
    "env": [{"name": "HF_HUB_DOWNLOAD_TIMEOUT", "value": "60"}],
    "volumes": [{"name": "plans", "configMap": {"name": "plans"}}],
    "volumeMounts": [{"name": "plans", "mountPath": "/plans"}],
    "serviceAccountName": "reader",
    "priorityClassName": "serving",
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "runtimeClassName": "nvidia",
    "podLabels": {"team": "search"},
    "podAnnotations": {"note": "1"},
}
CUSTOM_KINDS = {"ServiceMonitor", "PrometheusRule", "ScaledObject"}


@pytest.fixture(scope="module")
def plain(chart):
    return chart.render()


@pytest.fixture(scope="module")
def full(chart):
    return chart.render(**EVERYTHING)


def config_of(release):
    (text,) = (m["data"]["config.json"] for m in release.all("ConfigMap") if "config.json" in m["data"])
    return json.loads(text)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_helm_lint(chart, values):
    assert "0 chart(s) failed" in chart.run("lint", "--strict", **values)


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_kubernetes_validate(plain, full, version, tmp_path):
    core = [item for item in plain + full if item["kind"] not in CUSTOM_KINDS]
    assert {i["kind"] for i in core} == {"ConfigMap", "Deployment", "Job", "PodDisruptionBudget", "Service"}
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(core))
    arguments = ["--strict", "--kubernetes-version", version, tmp_path / "all.yaml"]
    assert output_of(sys.executable, "-m", "kubernetes_validate", *arguments).count("passed for") == len(core)


def test_selectors_take_the_servers_and_not_the_download(full):
    def labels(kind):
        return full.one(kind)["spec"]["template"]["metadata"]["labels"].items()

    selectors = [service["spec"]["selector"] for service in full.all("Service")]
    for kind in ("Deployment", "PodDisruptionBudget"):
        selectors.append(full.one(kind)["spec"]["selector"]["matchLabels"])
    for selector in selectors:
        assert selector.items() <= labels("Deployment") and not selector.items() <= labels("Job")


def test_each_replica_is_scraped_once(full):
    monitor = full.one("ServiceMonitor")["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    (service,) = (s for s in full.all("Service") if wanted <= s["metadata"]["labels"].items())
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_a_release_has_alerts_of_its_own(full):
    rules = full.one("PrometheusRule")["spec"]["groups"][0]["rules"]
    jobs = {job for rule in rules for job in re.findall(r'job\s*=~?\s*"(.*?)"', rule["expr"])}
    assert jobs == {f"{NAMESPACE}/fuseline"}


def test_grafana_is_given_the_dashboard_unchanged(full):
    (found,) = (m for m in full.all("ConfigMap") if "grafana_dashboard" in m["metadata"]["labels"])
    assert found["data"]["fuseline.json"] == (DEPLOY / "helm/monitoring/dashboard.json").read_text()


def test_gpus_choose_the_image_the_device_and_the_resources(plain, full):
    for release, image, device, gpus in [(plain, "cpu", "cpu", None), (full, "cuda", "cuda:0,1", 2)]:
        (container,) = release.pod()["containers"]
        assert container["image"] == f"fuseline:{image}"
        assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus
        assert config_of(release)["device"] == device
    assert "nvidia.com/gpu" not in full.pod("Job")["containers"][0]["resources"]["limits"]


def test_pods_are_restricted(full):
    for pod in (full.pod(), full.pod("Job")):
        (container,) = pod["containers"]
        context = pod["securityContext"] | container["securityContext"]
        assert context["runAsNonRoot"] and context["readOnlyRootFilesystem"]
        assert context["allowPrivilegeEscalation"] is pod["automountServiceAccountToken"] is False
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}


def test_the_autoscaler_alone_sets_the_replicas(plain, full):
    assert plain.one("Deployment")["spec"]["replicas"] == 2
    deployment = full.one("Deployment")
    assert "replicas" not in deployment["spec"]
    assert full.one("ScaledObject")["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]


def test_kubernetes_waits_for_the_whole_drain(chart):
    assert chart.render(drain={"delay": 40, "timeout": 300}).pod()["terminationGracePeriodSeconds"] > 340


@pytest.mark.parametrize(
    ("values", "warns"), [({}, False), ({"maxConnectionAge": 0}, False), ({"maxConnectionAge": 300}, True)]
)
def test_the_notes_warn_of_connections_that_outlast_the_grace_period(chart, values, warns):
    notes = chart.run("install", "--dry-run=client", "fuseline", **values).split("NOTES:")[1]
    assert ("can outlast drain.delay" in notes) == ("Raise drain.delay to 335," in notes) == warns


def test_a_new_setting_replaces_the_pods(chart, plain):
    changed = chart.render(settings={"max_queued_bytes": 4_000_000_000})
    assert repr(config_of(changed)["max-queued-bytes"]) == "4000000000"  # Helm likes to write 4e+09.
    assert changed.one("Deployment")["spec"]["template"] != plain.one("Deployment")["spec"]["template"]


def test_recreate_needs_no_other_change(chart):
    release = chart.render(strategy={"type": "Recreate"})
    assert release.one("Deployment")["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.parametrize("name", ["a" * 53, "embed.v2"])
def test_any_release_name_makes_valid_names(chart, name):
    release = chart.render(name, **EVERYTHING)
    names = [(item["kind"], item["metadata"]["name"]) for item in release]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name) for _, name in names)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicaCount": 3}, "replicaCount"),
        ({"models": []}, "/models"),
        ({"models": [{"max-input-tokens": 8}]}, "/models/0"),
        ({"drain": {"delay": "10s"}}, "/drain/delay"),
        ({"settings": {"api_key": "hunter2"}}, "name a Secret in `apiKey.secret`"),
        ({"settings": {"drain-timeout": 600}}, "set `drain.timeout`"),
        ({"tls": {"clientCa": {"secret": "ca"}}}, "needs tls.secret"),
        ({"autoscaling": {"enabled": True}}, "needs autoscaling.prometheus"),
        ({"autoscaling": {"minReplicas": 9}}, "is 9, which is more than maxReplicas, 8"),
        ({"monitoring": {"alerts": True}}, "monitoring.serviceMonitor"),
    ],
)
def test_values_that_cannot_work_are_refused(chart, values, message):
    with pytest.raises(AssertionError, match=re.escape(message)):
        chart.render(**values)


def test_the_chart_has_the_servers_version(bin_dir):
    version = yaml.safe_load((DEPLOY / "helm/Chart.yaml").read_text())["appVersion"]
    assert version in output_of(bin_dir / "fuseline", "--version").split()


def test_the_manuals_values_are_taken(chart):
    (example,) = re.findall(
        r"```yaml\n(.*?)```", (DEPLOY.parent / "docs/kubernetes.md").read_text(), re.DOTALL
    )
    assert {item["kind"] for item in chart.render(**yaml.safe_load(example))} > CUSTOM_KINDS
