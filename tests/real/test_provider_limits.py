"""What docs/reference/providers.md says of an API that is not measured, checked with its maker's SDK."""

import asyncio

from google import genai

from tests.support.outside import ROOT


async def test_geminis_interactions_are_forwarded_and_counted_but_have_no_records(start, provider):
    provider.answer = lambda seen: seen.reply_json({"id": "i1", "status": "completed"})
    rig = await start(upstreams={"gemini": {"base_url": provider.url.removesuffix("/v1") + "/v1beta"}})
    with genai.Client(api_key="k", http_options={"base_url": rig.url + "/gemini"}) as client:
        reply = await asyncio.to_thread(client.interactions.create, model="m", input="Hi")
    await rig.settled()
    assert (reply.id, [seen.target for seen in provider.requests]) == ("i1", ["/v1beta/interactions"])
    assert await rig.metric("unmeasured_requests_total", upstream="gemini", status="200") == 1
    assert not rig.written()
    assert "Interactions API" in (ROOT / "docs/reference/providers.md").read_text().partition("## Limits")[2]
