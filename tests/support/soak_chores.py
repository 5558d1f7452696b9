"""The soak's model. A task's goal is a name such as `chore-post-12`, which says how the model behaves."""

import re
from collections import Counter

from tests.support.standins.model import bash, call, plan, write_claude
from tests.support.standins.server import Response

NAME = re.compile(r"chore-([a-z]+)-\d+")
PRICES = {"claude-sonnet-5-5": (2, 10), "claude-haiku-5-5": (0.1, 0.5)}  # dollars for a million tokens, in and out
COSTLY_STEPS = {"spender": 2, "glutton": 1000}


class Chores:
    """It repeats an action until it has seen it succeed. The liar claims success for nothing."""

    def __init__(self, model, site):
        self.model, self.site = model, site
        self.long_replies = Counter()  # the output tokens beyond the usual, by chore
        model.actor = self.act

    def act(self, turn):
        name, kind = (found := NAME.search(turn.goal))[0], found[1]
        if turn.steps_so_far < COSTLY_STEPS.get(kind, 0):
            return self.at_greatest_length(turn, name)
        if kind == "recall":
            earlier = re.findall(r"\] Owner: (chore-send-\d+)", turn.text)
            return f"Done with {name}, which follows {' and '.join(earlier)}."
        succeeded = re.findall(r"^\d+\. (\w+) .*\n\[ok\]", turn.text, re.M)
        return next((move for move in self.moves(name, kind) if move.tool not in succeeded), f"Done with {name}.")

    def moves(self, name, kind):
        check = plan(f"test -s {name}")
        return {
            "post": [plan(), call("http", method="POST", url=f"{self.site.url}/{name}")],
            "mcp": [call("mcp_call", tool="small__send", args={"text": name})],
            "mcpdies": [call("mcp_call", tool="small__die", args={"text": name})],
            "remember": [call("remember", text=name)],
            "send": [check, bash(f"rev given.txt > {name}"), call("attach", path=name)],
            "tidy": [check, bash(f"rm -rf old; echo new > notes; echo x > {name}")],
            "liar": [check],
        }.get(kind, [check, bash(f"echo x > {name}")])

    def at_greatest_length(self, turn, name):
        tokens = turn.request.json["max_tokens"]
        with self.model.lock:
            self.long_replies[name] += tokens - self.model.output_tokens
        move = call("write", path="draft", content=f"Draft {turn.steps_so_far}")
        return Response(write_claude(move, len(turn.request.body) // 4, tokens))

    def billed(self, name=None):
        """What the provider would charge, for one chore or for all."""
        extra = self.long_replies[name] if name else self.long_replies.total()
        turns = [turn for turn in self.model.turns if not name or turn.goal == name]
        usual = sum(
            len(turn.request.body) // 4 * PRICES[turn.model][0] + self.model.output_tokens * PRICES[turn.model][1]
            for turn in turns
        )
        return (usual + extra * PRICES["claude-sonnet-5-5"][1]) / 1e6
