"""The chart's replicas behind a real Traefik, while they come and go."""

import contextlib
import json
import re
import time

import pytest
from local_cluster import fetch, new_address
from serving import Client
from steady_load import Load


class Balancer:
    """Traefik on port 8000, with nothing that would try a call again."""

    def __init__(self, node, traefik, routes):
        self.address = new_address()
        self.endpoint = f"{self.address}:8000"
        self.file = node.new_folder() / "routes.yaml"
        self.route(routes)
        self.process = node.run(
            traefik,
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
            f"--entryPoints.calls.address={self.endpoint}",
            f"--entryPoints.traefik.address={self.address}:8080",
            "--api.insecure=true",
            "--providers.providersThrottleDuration=10ms",
            f"--providers.file.filename={self.file}",
        )

    def route(self, routes):
        partial = self.file.with_name("partial")
        partial.write_text(json.dumps(routes))
        partial.rename(self.file)

    def wait_for(self, kind, pods):
        """Until these are the replicas that it takes to be up."""

        def taken():
            status, body = fetch(self.address, 8080, f"/api/{kind}/services/replicas@file")
            servers = json.loads(body).get("serverStatus", {}) if status == 200 else {}
            return {re.search(r"127[.\d]+", server)[0] for server, state in servers.items() if state == "UP"}

        self.process.wait_until(lambda: taken() == {pod.address for pod in pods}, "the replicas were up")


def by_call(pods):
    """As an ingress does: each call goes to the next ready replica, at the port for its protocol."""
    probe = pods[0].container["readinessProbe"]["httpGet"]
    check = {
        "scheme": "http",
        "port": pods[0].port(probe["port"]),
        "path": probe["path"],
        "interval": "200ms",
    }
    routers, services = {}, {}
    for name, rule, scheme, port in [
        ("replicas", "PathPrefix(`/fuseline.v1.Inference/`)", "h2c", "grpc"),
        ("web", "Path(`/embed`)", "http", "http"),
    ]:
        routers[name] = {"entryPoints": ["calls"], "rule": rule, "service": name}
        servers = [{"url": f"{scheme}://{pod.endpoint(port)}"} for pod in pods]
        services[name] = {"loadBalancer": {"servers": servers, "healthCheck": check}}
    return {"http": {"routers": routers, "services": services}}


def by_connection(pods, port):
    """As a Service does: a connection stays with the replica that it was given."""
    router = {"entryPoints": ["calls"], "rule": "HostSNI(`*`)", "service": "replicas"}
    service = {"loadBalancer": {"servers": [{"address": pod.endpoint(port)} for pod in pods]}}
    return {"tcp": {"routers": {"replicas": router}, "services": {"replicas": service}}}


def restart_under_load(node, traefik, rendered):
    """Restarts three replicas in turn, or until a call fails, and returns the load that ran all the while.

    Their connections should have no age, as docs/kubernetes.md says of such a balancer.
    """
    pods = [node.replica(rendered) for _ in range(3)]
    balancer = Balancer(node, traefik, by_call([pod.ready() for pod in pods]))
    balancer.wait_for("http", pods)
    with Load() as load:
        load.add_grpc(balancer.endpoint, callers=6)
        load.add_http(balancer.endpoint)
        load.add_http(balancer.endpoint)
        for pod in pods:
            pod.wait_until(lambda pod=pod: pod.served() >= 20, "the old replica had calls")
            pod.stop()
            pod.start()
            pod.ready().wait_until(lambda pod=pod: pod.served() >= 20, "the new replica had calls")
            if load.failures:
                break
    return load


def test_a_rolling_restart_fails_no_call(node, tool, release):
    load = restart_under_load(node, tool("traefik"), release(drain={"delay": 3}, maxConnectionAge=0))
    assert not load.failures


def test_without_the_grace_period_it_does(node, tool, release):
    assert restart_under_load(node, tool("traefik"), release(drain={"delay": 0}, maxConnectionAge=0)).failures


@contextlib.contextmanager
def pinned_load(node, traefik, rendered, port):
    """Load on one connection, to the old of two replicas. The balancer does not know of the new one yet."""
    old, new = node.replica(rendered), node.replica(rendered)
    balancer = Balancer(node, traefik, by_connection([old.ready()], port))
    balancer.wait_for("tcp", [old])
    with Load() as load:
        if port == "grpc":
            load.add_grpc(balancer.endpoint, callers=4, resend_unsent=True)
        else:
            load.add_http(balancer.endpoint)
        old.wait_until(old.served, "the connection was made")
        yield balancer, old, new.ready(), load
    assert not load.failures


@pytest.mark.parametrize("port", ["grpc", "http"])
def test_a_connections_age_brings_calls_to_a_new_replica(node, tool, release, port):
    with pinned_load(node, tool("traefik"), release(maxConnectionAge=1), port) as (balancer, old, new, _):
        balancer.route(by_connection([old, new], port))
        new.wait_until(lambda: new.served() >= 20, "the new replica had calls")


def test_without_an_age_a_new_replica_gets_only_new_connections(node, tool, release):
    with pinned_load(node, tool("traefik"), release(maxConnectionAge=0), "grpc") as (
        balancer,
        old,
        new,
        load,
    ):
        balancer.route(by_connection([old, new], "grpc"))
        balancer.wait_for("tcp", [old, new])
        time.sleep(2)  # Twice the age of the test above.
        load.wait_for(20)
        assert new.served() == 0
    for _ in range(2):
        with Client(balancer.endpoint) as client:
            client.embed(["a"])
    assert new.served() == 1


# HTTP's connections need no age, since each reply of the grace period closes its own.
@pytest.mark.parametrize(("port", "age"), [("grpc", 2), ("http", 0)])
def test_connections_leave_a_stopping_replica_in_time(node, tool, release, port, age):
    rendered = release(maxConnectionAge=age, drain={"delay": 4})
    with pinned_load(node, tool("traefik"), rendered, port) as (balancer, old, new, _):
        balancer.route(by_connection([new], port))
        balancer.wait_for("tcp", [new])
        old.stop()
        new.wait_until(lambda: new.served() >= 20, "the new replica had calls")
