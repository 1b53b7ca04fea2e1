"""A wire format that no provider speaks. test_new_format.py drops this file into a copy of the package."""

import re

from proxy.formats.base import RequestSummary, WireFormat
from proxy.lenient import ANY, decode
from proxy.model.enums import EscapePlace
from proxy.prompt.conversation import conversation_of, said, tool_result
from proxy.prompt.repair import RepairMap
from proxy.watch.timeline import Usage


def conversation(request):
    parts = []
    for line in request["lines"]:
        parts += [tool_result(line["found"], "")] if "found" in line else said("user", line["heard"])
    return conversation_of(None, request["rules"], parts)


class ToyReader:
    def __init__(self, timeline):
        self.timeline = timeline

    def event(self, data):
        event = decode(data, ANY)
        if "say" in event:
            self.timeline.text(event["say"])
        else:
            self.timeline.report(Usage(prompt=event["read"]))
            self.timeline.mark_end("over")

    whole = event


FORMAT = WireFormat(
    name="toy",
    path=re.compile(r"/talk\Z"),
    endpoint="/talk",
    key_header="x-toy-key",
    summarise=lambda path, body: RequestSummary(decode(body, ANY)["brain"], stream=True),
    repair_sites=RepairMap(
        lambda request: request["lines"].items(), lambda line: line["found"].texts(EscapePlace.TOOL_RESULT)
    ),
    conversation=conversation,
    reader=ToyReader,
)
