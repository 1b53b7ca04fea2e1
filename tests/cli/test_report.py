import asyncio
import gzip
import json
import os

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.report.finder import RecordFinder
from proxy.report.load import Loader
from tests.support.records import planted, record, write
from tests.support.rig import FIRSTWORD, firstword
from tests.support.streams import REPLY, ROLE, assistant, calls_tool, chat, event, pieces, tool_result, user

SAVED = {
    "BOM, CRLF and blank lines": lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "floats for whole numbers": lambda data: data.replace(b'"status":200', b'"status":200.0'),
    "local time": lambda data: data.replace(b"T00:0", b"T05:3").replace(b'.000Z"', b'.000+05:30"'),
    "gzip": gzip.compress,
    "Compose logs": lambda data: b"".join(b"proxy-1  | " + line for line in data.splitlines(True)),
    "Docker's files": lambda data: "\n".join(json.dumps({"log": line}) for line in data.decode().splitlines()).encode(),
    "journalctl": lambda data: each_line(data, lambda line: json.dumps({"_PID": "1", "MESSAGE": line})),
    "logcli": lambda data: each_line(
        data, lambda line: json.dumps({"labels": {"job": "{"}, "line": f"stdout F {line}"})
    ),
    "fluent bit": lambda data: each_line(data, lambda line: f'[0] a.b: [1.5, {{"date": 1, "record": {line}}}]'),
    "twice wrapped": lambda data: each_line(data, lambda line: json.dumps({"m": json.dumps({"log": line + "\n"})})),
    "stray quote": lambda data: each_line(data, lambda line: f'5" {{x}} {line}'),
    "jq": lambda data: each_line(data, lambda line: json.dumps(json.loads(line), indent=2)),
    "array": lambda data: json.dumps([json.loads(line) for line in data.splitlines()]).encode(),
    "indented array": lambda data: json.dumps([json.loads(line) for line in data.splitlines()], indent=1).encode(),
    "array of strings": lambda data: json.dumps(data.decode().splitlines(), indent=1).encode(),
    "cloudwatch": lambda data: json.dumps(
        {"events": [{"timestamp": 1, "message": line} for line in data.decode().splitlines()], "next": "x"}, indent=4
    ).encode(),
}


def each_line(data, change):
    return "".join(change(line) + "\n" for line in data.decode().splitlines()).encode()


@pytest.fixture
def records(tmp_path):
    return write(tmp_path / "a.jsonl", [*planted(98, slope=0), record(1, None), record(2, None)])


@pytest.mark.slow
@pytest.mark.parametrize("how", SAVED)
async def test_a_file_reads_the_same_however_it_was_saved(records, how):
    clean, saved = await asyncio.gather(
        firstword("report", records, "--full"),
        firstword("report", "-", "--full", stdin=SAVED[how](records.read_bytes())),
    )
    assert saved == clean


@given(st.integers(40, 3000), st.sampled_from(["array", "jq", "cloudwatch", "journalctl"]))
@settings(max_examples=40)
def test_records_are_found_wherever_a_long_line_is_cut(size, how):
    lines = b"".join(msgspec.json.encode(record(n, model='a "{ \\')) + b"\n" for n in range(8))
    finder, found = RecordFinder(), []
    for line in SAVED[how](lines).splitlines(keepends=True):
        found += [json.loads(each) for piece in pieces(line, size) for each in finder.feed(piece)]
    assert found == [json.loads(line) for line in lines.splitlines()]


@pytest.mark.parametrize("how", ["jq", "array", "cloudwatch"])
def test_a_record_that_was_cut_counts_once_however_the_file_was_saved(how, tmp_path):
    whole = SAVED[how](b"".join(msgspec.json.encode(record(n)) + b"\n" for n in range(5)))
    (tmp_path / "cut").write_bytes(whole[: whole.rindex(b"budget_ms")])
    loader = Loader([tmp_path / "cut"])
    assert (len(list(loader.records())), loader.skipped) == (4, {"other or cut lines": 1})


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_a_reader_that_leaves_early_costs_neither_the_page_nor_the_gates(records, tmp_path, flags):
    reader, writer = os.pipe()
    os.close(reader)
    for gate, code in (("2%", 0), ("1%", 1)):
        arguments = ("report", records, "--html", page := tmp_path / f"{code}.html", "--max-failures", gate, *flags)
        process = await asyncio.create_subprocess_exec(*FIRSTWORD, *arguments, stdout=writer)
        assert (await process.wait(), page.exists()) == (code, True)
    os.close(writer)


async def test_replicas_add_up_and_other_lines_are_counted(records, tmp_path):
    other = write(tmp_path / "b.jsonl", [record(5000, model="[red]\x1b[2J"), record(5001, v=2)])
    other.write_bytes(
        b'starting\n{"event": "draining"}\n\xff\n' + other.read_bytes() + b'{"event":"request","v":1,"id"'
    )
    report = json.loads((await firstword("report", records, other, "--json"))[1])
    assert (report["overall"]["requests"], report["overall"]["first_answer_ms"]["max"]) == (101, "Infinity")
    assert report["skipped"] == {"other or cut lines": 4, "from a newer firstword": 1}
    assert "main:[red]\ufffd[2J" in (await firstword("report", other, "--full"))[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--max-p50", "500ms", "--max-failures", "2%"], 0, "Every gate is met"),
        (["--max-p50", "100ms"], 1, "main:m: first answer p50 is"),
        (["--max-p95", "320ms"], 1, "first answer p95 is"),
        (["--max-failures", "1%"], 1, "2.0% of requests failed"),
        (["--max-p50", "500"], 2, "with a unit"),
        (["missing.jsonl"], 2, "cannot read missing.jsonl"),
        (["--html", "a.jsonl"], 2, "already in use"),
    ],
)
async def test_gates_and_bad_input(records, flags, code, message):
    exited, _, err = await firstword("report", records, *flags, cwd=records.parent)
    assert (exited, message in err) == (code, True), err


async def test_a_gate_is_never_met_by_too_little_evidence(tmp_path):
    assert (await firstword("report", write(tmp_path / "a", planted(20, slope=0)), "--max-p95", "9s"))[0] == 1
    assert (await firstword("report", "-", "--max-p50", "9s"))[0] == 2


async def test_causes_planted_in_real_traffic_are_found_and_no_others(rig, provider):
    provider.always(ROLE, *REPLY[1:4], event({"usage": {"prompt_tokens": 50}}))
    for call in ("clean", "clock", "late"):
        history = []
        for turn in range(4):
            system = {"role": "system", "content": f"It is 10:0{turn if call == 'clock' else 0}."}
            history.append(user(f"{call} {turn}"))
            if call == "late" and turn == 2:
                history += [calls_tool(), tool_result("running"), {"role": "developer", "content": '{"result": 1}'}]
            await rig.ask(chat(system, *history))
            history.append(assistant("Hello. Welcome."))
    assert len({each.call_id for each in await rig.records(12)}) == 3
    findings = json.loads((await firstword("report", rig.records_file, "--json"))[1])["findings"]
    on_a_busy_machine = ("cold_connection", "proxy_overloaded", "long_first_sentence")
    found = {each["code"]: each["requests"] for each in findings if each["code"] not in on_a_busy_machine}
    assert found == {"cache_prefix_broken": 3, "late_tool_result": 2}
