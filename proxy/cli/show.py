import sys
from itertools import pairwise
from pathlib import Path

import click

from proxy.cli.filters import timezone_option
from proxy.cli.results import PATH, print_json
from proxy.model.shadow import ShadowRecord
from proxy.model.text import MAX_TEXT, printable
from proxy.problems import BadInput
from proxy.report.call_text import draw_call, draw_request
from proxy.report.call_view import call_as_data, call_view, place_of
from proxy.report.capture_text import Previous, draw_capture
from proxy.report.load import Loader, is_capture
from proxy.report.request_view import request_view
from proxy.report.terminal import new_console
from proxy.sinks.capture import Captured
from proxy.turns.grouping import Call, calls_of


@click.command()
@click.argument("wanted", metavar="ID")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option("--raw", is_flag=True, help="Print the exact bytes that the agent sent. It needs a capture.")
@click.option("--json", "as_json", is_flag=True, help="Print a call's turns, or a request's record, as JSON.")
@timezone_option
def show(wanted: str, paths: tuple[Path, ...], raw: bool, as_json: bool) -> None:
    """Tell what a caller went through, turn by turn, or show one request.

    ID is a call's id or a request's. PATH is a record file, a history, or a capture
    folder, which also has the words.
    """
    loader, wanted = Loader(paths), wanted[:MAX_TEXT]  # an id is cut so when it is recorded
    captured = _capture_of(wanted, loader)
    if raw and captured:
        sys.stdout.buffer.write(captured.received)
        return
    if captured:  # the rest of its call is beside it
        folders = {file.parent for file in loader.files if wanted in file.name}
        loader.files = [file for file in loader.files if file.parent in folders]
    shadows: list[ShadowRecord] = []
    loader.on_shadow = shadows.append
    calls = [call for call in calls_of(loader.records(about=wanted)) if _is_about(call, wanted)]
    if not calls:
        raise BadInput(f"found no request or call {printable(wanted)} in {', '.join(map(str, paths))}")
    if raw:
        raise BadInput("--raw needs a request's id and its capture; records hold no message text")
    conversations = [call for call in calls if call.id == calls[0].id]
    record = next((each for each in calls[0].records if each.id == wanted), None)
    console = new_console()
    if as_json:
        print_json(record or {"v": 1, **call_as_data(conversations)})
    elif record:
        draw_request(console, request_view(record), place_of(record, calls[0], shadows))
        if captured:
            draw_capture(console, record, captured, _previous(wanted, calls[0], loader))
    else:
        draw_call(console, call_view(conversations, shadows))


def _is_about(call: Call, wanted: str) -> bool:
    if call.id == wanted and call.turns:
        return True
    return any(wanted in (record.id, record.call_id) for record in call.records)


def _capture_of(request_id: str, loader: Loader) -> Captured | None:
    files = (file for file in loader.files if is_capture(file) and request_id in file.name)
    return next((each for file in files for each in loader.captured(file) if each.record.id == request_id), None)


def _previous(request_id: str, call: Call, loader: Loader) -> Previous | None:
    """The spoken request before that one."""
    spoken = (request.record.id for turn in call.turns for request in turn.requests)
    earlier = next((earlier for earlier, later in pairwise(spoken) if later == request_id), None)
    return Previous(earlier, _capture_of(earlier, loader)) if earlier else None
