import asyncio

import openai
import pytest

from tests.support.streams import ERROR, ROLE, TOOL_REPLY, text, user

QUESTION = {"model": "m", "messages": [user("Hi")]}


@pytest.fixture(params=["sync", "async"])
def complete(request, rig):
    options = {"base_url": rig.url + "/v1", "api_key": "sk-test", "max_retries": 0}

    def blocking():
        with openai.OpenAI(**options) as client, client.chat.completions.stream(**QUESTION) as stream:
            return stream.get_final_completion()

    async def concurrent():
        async with openai.AsyncOpenAI(**options) as client, client.chat.completions.stream(**QUESTION) as stream:
            return await stream.get_final_completion()

    return concurrent if request.param == "async" else lambda: asyncio.to_thread(blocking)


async def test_text_streams(complete, rig, provider):
    provider.always()
    assert (await complete()).choices[0].message.content == "Hello. Welcome."
    assert provider.requests[0].headers["authorization"] == "Bearer sk-test"
    assert (await rig.record()).outcome == "ok"


async def test_tool_calls_stream(complete, rig, provider):
    provider.always(ROLE, *TOOL_REPLY)
    assert (await complete()).choices[0].message.tool_calls[0].function.arguments == '{"day": "कल सुबह"}'
    record = await rig.record()
    assert (record.first_answer_ms, record.first_content_ms) == (record.first_tool_call_ms, None)


async def test_an_error_in_the_stream_is_raised(complete, rig, provider):
    provider.always(ROLE, ERROR)
    with pytest.raises(openai.APIError, match="secret words"):
        await complete()
    assert (await rig.record()).outcome == "stream_error"
    assert "secret words" not in rig.records_file.read_text()


async def test_a_timing_script_that_stops_at_the_first_text_yields_both_figures(rig, provider):
    provider.answer = lambda seen: seen.start(ROLE, text("Hi"))
    async with openai.AsyncOpenAI(base_url=rig.url + "/v1", api_key="k") as client:
        stream = await client.chat.completions.create(**QUESTION, stream=True)
        async for chunk in stream:
            if chunk.choices[0].delta.content:
                await stream.close()
                break
    assert (await rig.record()).outcome == "cancelled"
    assert await rig.metric("time_to_first_chunk_seconds_count", model="m") == 1
    assert await rig.metric("time_to_first_content_seconds_count", model="m") == 1
