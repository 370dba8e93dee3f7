"""A server on free ports, for as long as a measurement takes."""

import os
import re
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_READY = r"ready: gRPC on (\S+), HTTP on (\S+), metrics on (\S+/metrics)"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class ServerProcess:
    pid: int
    address: str  # Of gRPC.
    url: str  # Of the HTTP port.
    metrics_url: str
    log: str  # Of its start-up.

    def metric(self, name: str) -> float:
        """The sum of its series."""
        return sum(map(float, re.findall(rf"^{name}\{{.*\}} (\S+)$", get(self.metrics_url), re.MULTILINE)))


def get(url: str) -> str:
    with _DIRECT.open(url, timeout=60) as response:
        return str(response.read().decode())


def as_flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def own_variables() -> dict[str, str]:
    """The FUSELINE_ variables of this process, for a benchmark that hands them on."""
    return {name: value for name, value in os.environ.items() if name.startswith("FUSELINE_")}


@contextmanager
def start_server(program: Path, arguments: list[str], **variables: str) -> Iterator[ServerProcess]:
    """It sees no FUSELINE_ variables but these. Raises ChildProcessError if it does not start."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FUSELINE_")}
    ports = [word for port in ("http", "grpc", "metrics") for word in (f"--{port}-port", "0")]
    with subprocess.Popen(
        [str(program), "serve", *arguments, *ports],
        env={**environment, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as process:
        try:
            assert process.stdout is not None
            log = ""
            while not (ready := re.search(_READY, log)):
                if not (line := process.stdout.readline()):
                    raise ChildProcessError(f"the server did not start:\n{log}")
                log += line
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield ServerProcess(process.pid, ready[1], ready[2], ready[3], log)
        finally:
            process.terminate()
