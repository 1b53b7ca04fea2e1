"""A request in any wire format, as the model reads it: tools, then one flat run of parts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from proxy.lenient import ANY, decode, dig, objects, text
from proxy.steps import Steps

MAX_BODY = 4 * 2**20  # decoding more at once would hold up other calls


class Part(NamedTuple):
    # system (before all else), note (a later instruction), user, assistant, tool_call, tool_result or late_result
    kind: str
    text: str
    call_id: str = ""
    name: str = ""


class Conversation(NamedTuple):
    tools: list[tuple[str, bytes]]  # each one's name and schema
    parts: list[Part]
    continues: str = ""  # the id of a response or conversation that the provider holds


def read_conversation(body: bytes) -> Steps[Conversation | None]:
    request = decode(body, ANY) if len(body) <= MAX_BODY else None
    if not isinstance(request, dict):
        return None
    yield
    preamble = _words(request.get("system") or request.get("instructions"))
    parts = [Part("system", preamble)] if preamble else []
    messages = request.get("messages") or request.get("input")
    called = False
    for message in [{"role": "user", "content": messages}] if isinstance(messages, str) else objects(messages):
        for part in _parts(message):
            if part.kind in ("system", "user") and (called or "tool_call_id" in part.text) and _is_json(part.text):
                part = part._replace(kind="late_result")
            elif part.kind == "system" and parts and parts[-1].kind != "system":
                part = part._replace(kind="note")
            called = called or part.kind == "tool_call"
            parts.append(part)
        yield
    tools = [
        (text(dig(tool, "function", "name") or tool.get("name") or tool.get("type")), msgspec.json.encode(tool))
        for tool in objects(request.get("tools") or request.get("functions"))
    ]
    held = request.get("previous_response_id") or request.get("conversation")
    return Conversation(tools, parts, text(dig(held, "id") or held))


def _is_json(words: str) -> bool:
    return words.lstrip()[:1] in ("{", "[") and decode(words.encode(), ANY) is not None


def _words(content: Any) -> str:
    return (
        content
        if isinstance(content, str)
        else "\n".join(filter(None, (text(p.get("text")) for p in objects(content))))
    )


def _call(function: Any, call_id: Any) -> Part:
    arguments = dig(function, "arguments") or dig(function, "input") or ""
    written = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return Part("tool_call", written, text(call_id), text(dig(function, "name")))


def _parts(message: dict[str, Any]) -> Iterator[Part]:
    role, kind, content = message.get("role"), message.get("type"), message.get("content")
    if role in ("tool", "function"):
        yield Part("tool_result", _words(content), text(message.get("tool_call_id")))
    elif role in ("system", "developer", "user", "assistant"):
        blocks = objects(content)  # Anthropic puts tool use among a message's blocks
        for block in blocks:
            if block.get("type") == "tool_result":
                yield Part("tool_result", _words(block.get("content")), text(block.get("tool_use_id")))
        if words := _words(content):
            yield Part("system" if role == "developer" else role, words)
        elif role == "user" and any(block.get("type") != "tool_result" for block in blocks):
            yield Part("user", "")  # audio or a picture
        for block in blocks:
            if block.get("type") == "tool_use":
                yield _call(block, block.get("id"))
        for call in objects(message.get("tool_calls")):
            yield _call(call.get("function") or call.get("custom"), call.get("id"))
        if message.get("function_call"):
            yield _call(message["function_call"], "")
    elif kind in ("function_call", "custom_tool_call"):
        yield _call(message, message.get("call_id"))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield Part("tool_result", _words(message.get("output")), text(message.get("call_id")))
