import json
import shutil
from pathlib import Path

from proxy.model.marks import MARKS
from proxy.model.record import Record
from proxy.watch.timeline import Timeline
from tests.support.outside import ROOT
from tests.support.rig import Process
from tests.support.streams import HINDI, event


async def test_one_new_file_gives_a_format_its_keys_marks_usage_audit_and_repair(provider, tmp_path):
    shutil.copytree(ROOT / "proxy", tmp_path / "proxy")
    shutil.copy(Path(__file__).with_name("toy.py"), tmp_path / "proxy/formats")
    provider.always(event({"say": "Yes."}), event({"say": " At ten."}), event({"read": 42}))
    settings = {"upstreams": {"main": {"base_url": provider.url, "api_key": "real"}}}
    settings |= {"client_keys": ["mine"], "admin_listen": "127.0.0.1:0"}
    body = {"brain": "t-1", "rules": "Be brief.", "lines": [{"heard": "कब?"}, {"found": json.dumps(HINDI)}]}
    async with Process.serving(tmp_path, settings, cwd=tmp_path) as proxy:
        await proxy.ask(body, "/v1/talk", headers={"x-toy-key": "mine"})
        record = await proxy.record()
        assert await proxy.metric("time_to_first_phrase_seconds_count", model="t-1") == 1
    (seen,) = provider.requests
    assert (seen.headers["x-toy-key"], seen.json["lines"][1]["found"]) == ("real", f'"{HINDI}"')
    assert (record.api, record.model, record.outcome, record.prompt_tokens) == ("toy", "t-1", "ok", 42)
    assert record.first_chunk_ms == record.first_content_ms <= record.first_phrase_ms
    assert (record.script, record.system_bytes, record.turn) == ("Devanagari", 9, 1)
    assert "escaped_text" in record.findings


def test_each_mark_is_in_the_timeline_and_the_record():
    for mark in MARKS:
        assert getattr(Timeline(0), mark.name) is None
        assert mark.field in Record.__struct_fields__
