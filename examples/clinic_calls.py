"""Scripted calls to a clinic's agent, through firstword. docs/guide/slow-call.md walks through them.

v1 puts the time at the head of its system prompt, which breaks the provider's prompt cache.
v2 is the cure: it gives the time with the caller's words.
v3 rewords v2's instructions, which should do no harm.
"""

import argparse
import random
from datetime import datetime

from openai import OpenAI

QUESTIONS = ["When does room 110 open?", "And room 120?", "Is that on Saturday too?"]
ROOMS = "\n".join(f"Room {number} opens at {7 + number % 3} on weekdays and Saturdays." for number in range(100, 140))


def system_prompt(release: str, clock: str) -> str:
    if release == "v1":
        return f"{clock} You answer the phone at a clinic.\n{ROOMS}"
    if release == "v2":
        return f"You answer the phone at a clinic.\n{ROOMS}"
    return f"You are a clinic's friendly receptionist.\n{ROOMS}"


def call(client: OpenAI, model: str, release: str) -> None:
    call_id = f"call-{random.randrange(10**6):06}"
    headers = {"x-firstword-call-id": call_id, "x-firstword-agent": "clinic", "x-firstword-release": release}
    history = []
    for question in QUESTIONS:
        clock = f"The time is {datetime.now():%H:%M:%S}."
        history.append({"role": "user", "content": question if release == "v1" else f"{clock} {question}"})
        stream = client.chat.completions.create(
            model=model,
            messages=[{"role": "system", "content": system_prompt(release, clock)}, *history],
            max_tokens=20,
            stream=True,
            stream_options={"include_usage": True},
            extra_headers=headers,
        )
        reply = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
        history.append({"role": "assistant", "content": reply})
        print(f"{call_id}: {question} -> {reply!r}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", choices=["v1", "v2", "v3"])
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--model", default="smol")
    parser.add_argument("--base-url", default="http://127.0.0.1:8080/v1", help="the proxy's address")
    arguments = parser.parse_args()
    client = OpenAI(base_url=arguments.base_url, api_key="unused")
    for _ in range(arguments.calls):
        call(client, arguments.model, arguments.release)
