from statistics import median

import pytest

from tests.real.environments import environment
from tests.support.outside import running
from tests.support.rig import free_port
from tests.support.streams import chat, user

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


async def test_first_content_grows_with_the_prompt_while_first_chunk_does_not(start):
    port = free_port()
    command = [environment("model") / "transformers", "serve", MODEL, "--host", "127.0.0.1", "--port", port]
    rig = await start(upstreams={"local": {"base_url": f"http://127.0.0.1:{port}/v1"}})
    async with running(*command, "--dtype", "float32", port=port, patience=400):
        for number, lines in enumerate([1] + [1, 50] * 3):
            facts = (
                f"Call {number}. " + "Q: When is the clinic open? A: From 9 am to 7 pm, Monday to Saturday.\n" * lines
            )
            body = chat({"role": "system", "content": facts}, user("Are you open?"), model=MODEL, max_tokens=8)
            await rig.ask(body, headers={"content-type": "application/json"})
    records = await rig.records(7)
    assert {record.outcome for record in records} == {"ok"}

    def growth(mark):
        short, long = (median(getattr(record, mark) for record in records[first::2]) for first in (1, 2))
        print(f"{mark}: {short:.0f} with one line, {long:.0f} with fifty")
        return long - short

    assert growth("first_content_ms") > 4 * abs(growth("first_chunk_ms"))
