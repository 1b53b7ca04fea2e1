"""Only the ranking. The benchmark's part `causes` checks the estimates."""

import pytest

from tests.real.llama import SCENARIOS, delays, record, shadowed, without_server_times

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


@pytest.mark.parametrize(("name", "calls"), [("cache off", 4), ("distinct calls", 4), ("one slot", 8)])
async def test_the_planted_cause_ranks_first(tmp_path, name, calls):
    scenario = SCENARIOS[name]
    first, *_ = await delays(tmp_path / "all.jsonl", await record(tmp_path, scenario.setup, range(calls)))
    assert (first["code"], first["minor"]) == (scenario.cause, False)
    assert ("prompt cache is on" in first["evidence"]) == (not scenario.setup.uses_cache)


async def test_a_clock_ranks_first_whether_or_not_the_server_gives_its_own_times(tmp_path):
    records = await record(tmp_path, SCENARIOS["clock"].setup, range(3))
    assert all(each.provider_prompt_ms for each in records)
    for kept in (records, without_server_times(records)):
        first, *_ = await delays(tmp_path / "kept.jsonl", kept)
        assert (first["code"], first["minor"]) == ("cache_prefix_broken", False)


@pytest.mark.parametrize(("candidate_is_faster", "verdict"), [(True, "faster"), (False, "slower")])
async def test_a_shadow_picks_the_faster_of_two_servers(tmp_path, candidate_is_faster, verdict):
    result = await shadowed(tmp_path, range(14), candidate_is_faster=candidate_is_faster)
    assert (result["verdict"], result["failed_requests"]["after"]) == (verdict, 0)
    assert result["input_tokens"]["before"] == result["input_tokens"]["after"]
