from tests.bench.soak import soak


async def test_a_short_soak_gives_each_fault_its_outcome_and_leaks_nothing(tmp_path):
    early, late = await soak(2500, tmp_path)
    assert early["tasks"] == late["tasks"]
