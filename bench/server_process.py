"""A server on free ports, for as long as a measurement takes."""

import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class ServerProcess:
    pid: int
    address: str  # Of gRPC.
    log: str  # Of its start-up.


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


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
            while not (ready := re.search(r"ready: gRPC on (\S+),", log)):
                if not (line := process.stdout.readline()):
                    raise ChildProcessError(f"the server did not start:\n{log}")
                log += line
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield ServerProcess(process.pid, ready[1], log)
        finally:
            process.terminate()
