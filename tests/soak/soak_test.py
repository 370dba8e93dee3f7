"""Mixed calls by every protocol, a fifth of them given up, after which the server holds what it did before.

FUSELINE_SOAK_CALLS=1000000 makes it the full soak.
"""

import collections
import os
import re
import subprocess
from pathlib import Path

from serving import SANITIZED, Server, wait_until

CALLS = int(os.environ.get("FUSELINE_SOAK_CALLS", 5000))
ROUNDS = 10
WARM_UP_ROUNDS = 3  # Threads, arenas and metric series are made as they are first needed.
MOST_GROWTH_KIB = 4096


def resident_kib(server):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])


def descriptors(server):
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def test_nothing_is_left_behind(bin_dir, tmp_path):
    def client(*arguments):
        command = [bin_dir / "soak_client", *map(str, arguments)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    outcomes, memory = collections.Counter(), []
    # A queue that the callers can fill.
    flags = ["--max-queued-inputs", 4, "--threads", 2]
    with Server(bin_dir / "fuseline", *client("models", tmp_path), *flags) as server:
        idle = descriptors(server)
        for seed in range(ROUNDS):
            for line in client(server.address, server.url.removeprefix("http://"), CALLS // ROUNDS, seed):
                outcome, count = line.rsplit(" ", 1)
                outcomes[outcome] += int(count)
            server.wait_until_idle()
            wait_until(lambda: descriptors(server) <= idle, "every connection is closed")
            memory.append(resident_kib(server))
        counted = collections.Counter()
        for labels, count in server.samples("fuseline_calls_total"):
            counted[labels["status"]] += int(count)
    print(
        f"\nthe client saw {dict(sorted(outcomes.items()))}\nthe server saw {dict(+counted)}\nKiB: {memory}"
    )

    for kind in ("unary", "stream", "http"):
        assert all(outcomes[f"{kind} {outcome}"] for outcome in ("answered", "refused", "abandoned"))
    assert counted["cancelled"] and not counted["internal"]
    # A call that was never closed would hold up the stop, which would then warn of it.
    assert "did not end" not in server.log
    # AddressSanitizer holds freed memory back, and looks for leaks itself.
    if not SANITIZED:
        assert max(memory[WARM_UP_ROUNDS:]) - memory[WARM_UP_ROUNDS - 1] < MOST_GROWTH_KIB
