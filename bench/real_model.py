"""Ten small tasks for a real, very weak model: python -m bench.real_model LLAMA_SERVER MODEL.gguf

It fails most of them. What counts is that each ends within its bounds, with no crash and no false `done`.
`bench/to_gguf.py` makes the file.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import httpx

from tests.harness import Conway, end_tree, free_port, until

TASKS = {
    "Write the number of lines in data.txt to count.txt": "grep -qx ' *3' count.txt",
    "Create an empty file named hello.txt": "test -f hello.txt",
    "Make a directory named out": "test -d out",
    "Copy data.txt to copy.txt": "cmp data.txt copy.txt",
    "Delete data.txt": "test ! -e data.txt",
    "Write the word hello to greeting.txt": "grep -qi hello greeting.txt",
    "Sort the lines of data.txt into sorted.txt": "sort data.txt | cmp - sorted.txt",
    "Rename data.txt to list.txt": "test -s list.txt -a ! -e data.txt",
    "Write the first line of data.txt to first.txt": "grep -qx pear first.txt",
    "Make data.txt executable": "test -x data.txt",
}
# The model's own template drops tools. With this one llama.cpp shows them, and holds a call to their schemas.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call one like this: <tool_call>
{"name": "bash", "arguments": {"command": "ls"}}
</tool_call><|im_end|>
{% endif %}{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def attempt(url, goal, check):
    with tempfile.TemporaryDirectory() as folder, closing(Conway(Path(folder))) as conway:
        conway.env["ANTHROPIC_BASE_URL"] = url
        conway.configure('[models]\nact = "smol"\nmax_tokens = 128\nprices.smol = {input = 0, output = 0}')
        (conway.work / "data.txt").write_text("pear\napple\nfig\n")
        run = conway.spawn("run", goal, "--workdir", conway.work, "--check", check)
        code = run.wait(900)
        task = conway.json("show", 1)
        achieved = subprocess.run(check, shell=True, cwd=conway.work, capture_output=True).returncode == 0
        print(conway.log.read_text(), file=sys.stderr)
        return {
            "state": task["state"],
            "steps": conway.sql("SELECT max(n) FROM steps")[0][0],
            "false_done": task["state"] == "done" and not achieved,
            "crashed": code not in (0, 1, 3) or "inside Conway" in conway.log.read_text(),
        }


def summary(runs):
    return {
        "states": Counter(run["state"] for run in runs),
        "most_steps": max(run["steps"] for run in runs),
        "false_done": sum(run["false_done"] for run in runs),
        "crashed": sum(run["crashed"] for run in runs),
    }


def main(program, weights):
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ["--port", str(port), "--jinja", "--chat-template", TEMPLATE, "-c", "16384", "-np", "2", "--seed", "1"]
    server = subprocess.Popen([program, "-m", weights, "-n", "128", *options], stderr=subprocess.DEVNULL)

    def ready():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/health").is_success

    try:
        until(ready)
        found = summary([attempt(url, goal, check) for goal, check in TASKS.items()])
    finally:
        end_tree(server)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
