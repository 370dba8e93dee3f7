"""Every way to ask a server how it is."""

import contextlib
import http.client
import subprocess
from urllib.parse import urlsplit

from grpc_health.v1 import health_pb2, health_pb2_grpc
from serving import PATIENCE, SERVICE, clean_environment
from tritonclient.grpc import service_pb2, service_pb2_grpc


def says_yes(url, path):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        return {200: True, 503: False}[connection.getresponse().status]


def serving(channel, service):
    request = health_pb2.HealthCheckRequest(service=service)
    return {1: True, 2: False}[health_pb2_grpc.HealthStub(channel).Check(request, PATIENCE).status]


def health_command(program, *flags, prefix=(), **variables):
    command = [*prefix, program, "health", *map(str, flags)]
    return subprocess.run(
        command, env=clean_environment(variables), capture_output=True, text=True, timeout=PATIENCE
    )


def agreed(answers):
    assert len(set(answers.values())) == 1, answers
    return answers.popitem()[1]


def is_live(server):
    with server.client() as client:
        kserve = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        answers = {path: says_yes(server.url, path) for path in ("/livez", "/v2/health/live")}
        answers["metrics port"] = says_yes(server.metrics_url, "/livez")
        answers["gRPC"] = serving(client.channel, "liveness")
        answers["KServe"] = kserve.ServerLive(service_pb2.ServerLiveRequest(), PATIENCE).live
    return agreed(answers)


def is_ready(server, model):
    """`model` is the name of an embedder."""
    with server.client() as client:
        kserve = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        answers = {path: says_yes(server.url, path) for path in ("/readyz", "/health", "/v2/health/ready")}
        answers["metrics port"] = says_yes(server.metrics_url, "/readyz")
        answers |= {name: serving(client.channel, name) for name in ("", SERVICE, "tei.v1.Embed")}
        answers["KServe"] = kserve.ServerReady(service_pb2.ServerReadyRequest(), PATIENCE).ready
        answers["model"] = kserve.ModelReady(service_pb2.ModelReadyRequest(name=model), PATIENCE).ready
        answers["gauge"] = "\nfuseline_ready 1\n" in server.metrics_text()
    return agreed(answers)
