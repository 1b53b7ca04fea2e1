"""The examples in docs/guide/connect.md, and the processes that run them."""

import ast
import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.real.environments import environment
from tests.real.stage import START_UP
from tests.support.outside import ROOT

PROXY = "127.0.0.1:8080"
PAGE = (ROOT / "docs/guide/connect.md").read_text()
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
KEYS = "OPENAI_API_KEY ANTHROPIC_API_KEY GOOGLE_API_KEY GROQ_API_KEY AZURE_OPENAI_API_KEY LIVEKIT_API_KEY".split()


class Example(NamedTuple):
    imports: str
    body: str
    is_fallback: bool

    @property
    def framework(self):
        return next((name for name in ("pipecat", "livekit") if f"from {name}" in self.imports), "sdk")

    @property
    def with_tool(self):
        """Realtime's later turns need audio, and a bare SDK has no agent to run the tool."""
        return self.framework != "sdk" and "Realtime" not in self.body


def examples_in(block):
    """A block of bare expressions is a list of choices, each named `llm`. Any other block is one example."""
    statements = ast.parse(block).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    rest = [each for each in statements if each not in imports]
    are_choices = all(isinstance(each, ast.Expr) for each in rest)
    bodies = [f"llm = {ast.unparse(each)}" for each in rest] if are_choices else [ast.unparse(rest)]
    is_fallback = block in PAGE.partition("## If the proxy is down")[2].partition("\n## ")[0]
    return [Example(ast.unparse(imports), body, is_fallback) for body in bodies]


# The one block that names no proxy is the line for `attach`, which needs a whole pipeline. The field test runs that.
EXAMPLES = [
    example for language, block in BLOCKS if language == "python" and PROXY in block for example in examples_in(block)
]


class Runners:
    """One process for each framework, which takes many seconds to import. See example_runner.py."""

    def __init__(self):
        self._processes = {}

    async def run(self, example, proxy, direct):
        """What the agent said. A client that is given no address uses `direct`."""
        variables = dict.fromkeys(KEYS, "k") | {"LIVEKIT_API_SECRET": "s" * 32}
        variables |= {"OPENAI_BASE_URL": direct + "/v1", "GOOGLE_GEMINI_BASE_URL": direct}
        code = f"{example.imports}\n{example.body}".replace(PROXY, proxy.removeprefix("http://"))
        job = {"code": code, "with_tool": example.with_tool, "environment": variables}
        process = self._process(example.framework)
        try:
            print(json.dumps(job), file=process.stdin, flush=True)
            return json.loads(await asyncio.wait_for(asyncio.to_thread(process.stdout.readline), START_UP))
        except BaseException:
            self.close()  # so that the next example starts afresh
            raise

    def close(self):
        while self._processes:
            with self._processes.popitem()[1] as process:
                process.kill()

    def _process(self, framework):
        if framework not in self._processes:
            python = sys.executable if framework == "sdk" else environment(framework) / "python"
            command = [python, Path(__file__).with_name("example_runner.py"), framework]
            self._processes[framework] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        return self._processes[framework]
