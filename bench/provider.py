"""A Messages API that gives any agent the same commands to run, and bills it as Anthropic would."""

import hashlib
import json
import time
from dataclasses import dataclass

from tests.support.standins import model
from tests.support.standins.server import Response, Server

SHELLS = ("bash", "exec", "terminal")
# Dollars per million tokens: input, output, cache read. A cache write costs 1.25 inputs.
PRICES = {"haiku": (0.10, 0.50, 0.01), "sonnet": (2.0, 10.0, 0.10)}
MIN_CACHED_TOKENS = 512
CACHE_SECONDS = 300
ANSWER = "Certainly, it worked."


@dataclass
class Served:
    arrived: float
    answered: float | None  # when its last part was sent
    size: int
    usd: float
    acting: bool  # it offered a shell, as opposed to judging or naming the conversation
    body: dict
    reply: dict


class Provider(Server):
    now = 0.0  # on a simulated clock, by which the cache expires

    def load(self, commands, check, cached=False, seconds=0, answer=ANSWER):
        """Start a task, with an empty cache or with what the last one left there. A reply takes `seconds`."""
        self.commands, self.check, self.seconds, self.answer, self.served = list(commands), check, seconds, answer, []
        self.cache = self.cache if cached else {}
        self.requests.clear()

    def handle(self, request):
        if not request.path.partition("?")[0].endswith("/messages"):
            return Response({}, 404)
        body = request.json
        tools = [tool["name"] for tool in body.get("tools", [])]
        shell = next((name for name in tools if name in SHELLS), None)
        message = model.write_claude(self.move(request, tools, shell)) | {"model": body["model"]}
        size, usd = self.bill(body, message)
        seconds = self.seconds if shell else self.seconds / 2
        self.served.append(served := Served(request.arrived, None, size, usd, bool(shell), body, message))
        if body.get("stream"):
            return Response(paced(served, seconds), headers={"Content-Type": "text/event-stream"})
        time.sleep(seconds)
        served.answered = time.monotonic()
        return Response(message)

    def move(self, request, tools, shell):
        """Conway's model plans or watches beside its last command. Its judge says done once the check passes."""
        if tools == ["self_evaluation"]:
            turn = model.read_claude(request)
            is_proven = "passes (failed before the work)" in turn.text
            return (model.verdict() if is_proven else model.believing_judge(turn))(turn)
        if not (shell and self.commands) or b"were repeated for you" in request.body:
            return self.answer
        calls = [model.call(shell, command=self.commands.pop(0))]
        if "watch" in tools and not self.commands:
            calls.append(model.call("watch", at_most=86400))
        elif "plan" in tools and self.check and not self.commands:
            calls.append(model.plan(self.check))
        return calls

    def bill(self, body, message):
        """Four bytes are a token. A marked prefix is written to the cache, and read from it if it comes again."""
        digest, size, read, written = hashlib.sha256(body["model"].encode()), 0, 0, 0
        parts = list(blocks(body))
        for number, block in enumerate(parts, 1):
            text = compact({key: value for key, value in block.items() if key != "cache_control"})
            digest.update(text)
            size += len(text)
            if self.cache.get(digest.digest(), -1) >= self.now:
                self.cache[digest.digest()] = self.now + CACHE_SECONDS
                read = size
            marked = "cache_control" in block or ("cache_control" in body and number == len(parts))
            if marked and size / 4 >= MIN_CACHED_TOKENS:
                self.cache[digest.digest()] = self.now + CACHE_SECONDS
                written = size
        written = max(written - read, 0)
        output = len(compact(message["content"]))
        message["usage"] = {"input_tokens": size // 4, "output_tokens": output // 4}
        price_in, price_out, price_read = PRICES["haiku" if "haiku" in body["model"] else "sonnet"]
        usd = ((size - read + written / 4) * price_in + read * price_read + output * price_out) / 4e6
        return len(compact({key: body[key] for key in ("system", "tools", "messages") if key in body})), usd


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def blocks(body):
    yield from body.get("tools", [])
    for content in (body.get("system", []), *(message["content"] for message in body["messages"])):
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def paced(served, seconds):
    """Send the first word after half of the time, and the rest at its end."""
    events = list(model.claude_events(served.reply))
    time.sleep(seconds / 2)
    yield "".join(events[:3])
    time.sleep(seconds / 2)
    served.answered = time.monotonic()
    yield "".join(events[3:])
