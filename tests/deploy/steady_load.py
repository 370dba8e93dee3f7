"""Callers that keep a server at work, and never try a call again."""

import collections
import contextlib
import http.client
import json
import threading
import time

import grpc
from serving import CHANNEL_OPTIONS, PATIENCE, SERVICE, messages, request, wait_until

TEXTS = ["the ferry leaves at dawn", "blue door"]
PAUSE = 0.005  # Seconds between a caller's calls, so that the load leaves room for other tests.


class Load(contextlib.ExitStack):
    """Runs until its `with` block ends, and at most for PATIENCE."""

    def __init__(self):
        super().__init__()
        self.outcomes = []  # "ok", or what went wrong.
        self.stopped = threading.Event()
        self.deadline = time.monotonic() + PATIENCE

    def __exit__(self, *error):
        self.stopped.set()
        return super().__exit__(*error)

    @property
    def failures(self):
        return collections.Counter(outcome for outcome in self.outcomes if outcome != "ok")

    def wait_for(self, calls):
        goal = len(self.outcomes) + calls
        wait_until(lambda: len(self.outcomes) >= goal, f"{calls} more calls have ended")

    def add_caller(self, call):
        def run():
            while not self.stopped.wait(PAUSE) and time.monotonic() < self.deadline:
                try:
                    count = call()
                    self.outcomes.append("ok" if count == len(TEXTS) else f"{count} vectors")
                except grpc.RpcError as error:
                    self.outcomes.append(f"{error.code().name}: {error.details()}")
                except Exception as error:
                    self.outcomes.append(repr(error))

        thread = threading.Thread(target=run)
        thread.start()
        self.callback(thread.join)

    def add_grpc(self, endpoint, callers=1, resend_unsent=False):
        """They share a connection. `resend_unsent` is gRPC's default for a call that no server has seen."""
        options = [*CHANNEL_OPTIONS, ("grpc.enable_retries", int(resend_unsent))]
        channel = self.enter_context(grpc.insecure_channel(endpoint, options))
        embed = channel.unary_unary(f"/{SERVICE}/Embed", None, messages().EmbedResponse.FromString)
        body = request("Embed", TEXTS).SerializeToString()
        for _ in range(callers):
            self.add_caller(lambda: len(embed(body, timeout=PATIENCE).embeddings))

    def add_http(self, endpoint):
        connection = http.client.HTTPConnection(endpoint, timeout=PATIENCE)
        self.callback(connection.close)

        def call():
            connection.request("POST", "/embed", json.dumps({"inputs": TEXTS}))
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, f"{response.status}: {body}"
            return len(json.loads(body))

        self.add_caller(call)
