"""Renders the chart, and runs what a pod describes as a plain process.

As in a cluster each pod has an address of its own, here on loopback, and so keeps the ports that it names. A
volume is a folder, and its mount path is rewritten in the arguments and variables.
"""

import contextlib
import http.client
import json
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

import yaml
from serving import PATIENCE, wait_until

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
NAMESPACE = "search"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_address():
    picks = random.SystemRandom()  # Other tests seed the shared generator.
    return "127." + ".".join(str(picks.randint(2, 254)) for _ in range(3))


def fetch(address, port, path, body=None):
    """The status and the body; or None and nothing, while nobody listens."""
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=PATIENCE)) as connection:
        try:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
        except ConnectionError:
            return None, b""
        return response.status, response.read()


class Release(list):
    """Kubernetes objects."""

    def all(self, kind):
        return [item for item in self if item["kind"] == kind]

    def one(self, kind):
        (item,) = self.all(kind)
        return item

    def pod(self, kind="Deployment"):
        return self.one(kind)["spec"]["template"]["spec"]


class Chart:
    def __init__(self, helm, home):
        self.helm = helm
        self.env = {"HOME": str(home)}  # So that it knows of no cluster.

    def run(self, *arguments, **values):
        command = [self.helm, *arguments, DEPLOY / "helm", "--namespace", NAMESPACE, "--values", "-"]
        return output_of(*command, input=json.dumps(values), env=self.env)

    def render(self, name="fuseline", **values):
        return Release(filter(None, yaml.safe_load_all(self.run("template", name, **values))))


class Process:
    def __init__(self, command, env, folder):
        self.command, self.env, self.log_file = command, env, folder / "log"
        self.start()

    def start(self):
        self.started = time.time()
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_until(self, condition, what):
        wait_until(lambda: self.process.poll() is not None or condition(), what)
        assert self.process.poll() is None, f"it ended before {what}:\n{self.log}"

    def wait(self):
        assert self.process.wait(PATIENCE) == 0, self.log

    def stop(self):
        self.process.terminate()
        self.wait()


class Pod(Process):
    def __init__(self, program, container, mounts, env, folder):
        self.container = container
        self.mounts = mounts
        self.address = new_address()

        def here(text):
            # In one pass, since the folders are themselves under /tmp. No other path is touched.
            paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
            text = re.sub(rf"(?:^|(?<==))({paths})(?=/|$)", lambda path: str(mounts[path[1]]), text)
            return text.replace("0.0.0.0", self.address)

        env = {name: here(value) for name, value in env.items()}
        super().__init__([program, *map(here, container["args"])], env, folder)

    def port(self, name):
        """A container port's name or number to its number."""
        (number,) = (p["containerPort"] for p in self.container["ports"] if name in p.values())
        return number

    def endpoint(self, port):
        return f"{self.address}:{self.port(port)}"

    def probe(self, kind):
        get = self.container[f"{kind}Probe"]["httpGet"]
        return fetch(self.address, self.port(get["port"]), get["path"])[0] == 200

    def ready(self):
        self.wait_until(lambda: self.probe("readiness"), "it was ready")
        return self

    def metrics(self):
        status, body = fetch(self.address, self.port("metrics"), "/metrics")
        assert status == 200
        return body.decode()

    def served(self):
        """How many calls it has answered well since it started."""
        counts = re.findall(r'^fuseline_calls_total\{.*status="ok".*\} (\S+)$', self.metrics(), re.MULTILINE)
        return sum(map(float, counts))


class Node(contextlib.ExitStack):
    """Ends every process that it started."""

    def __init__(self, program, folder):
        super().__init__()
        self.program = program
        self.folder = folder
        self.secrets = {}  # Name -> {key: text}
        self.claims = {}  # Name -> folder

    def new_folder(self, files=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        return folder

    def own(self, process):
        self.callback(lambda: (process.process.kill(), process.process.wait()))
        return process

    def run(self, *command):
        folder = self.new_folder()
        return self.own(Process(command, {"HOME": str(folder)}, folder))

    def start(self, spec, release=(), mounts=None, env=None):
        """`mounts` and `env` are what the image, the cluster or a controller adds to the pod's own."""
        (container,) = spec["containers"]
        assert "command" not in container
        volumes = {volume["name"]: self.volume(volume, release) for volume in spec.get("volumes", [])}
        mounts = {m["mountPath"]: volumes[m["name"]] for m in container["volumeMounts"]} | (mounts or {})
        env = (env or {}) | {entry["name"]: self.variable(entry) for entry in container.get("env", [])}
        return self.own(Pod(self.program, container, mounts, env, self.new_folder()))

    def replica(self, release, **options):
        return self.start(release.pod(), release, **options)

    def volume(self, volume, release):
        match volume:
            case {"emptyDir": _}:
                return self.new_folder()
            case {"secret": {"secretName": name}}:
                return self.new_folder(self.secrets[name])
            case {"persistentVolumeClaim": {"claimName": name}}:
                return self.claims[name]
            case {"configMap": {"name": name}}:
                (data,) = (m["data"] for m in release.all("ConfigMap") if m["metadata"]["name"] == name)
                return self.new_folder(data)
        raise NotImplementedError(volume)

    def variable(self, entry):
        if source := entry.get("valueFrom", {}).get("secretKeyRef"):
            return self.secrets[source["name"]][source["key"]]
        return entry["value"]
