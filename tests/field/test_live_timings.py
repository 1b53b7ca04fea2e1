"""What no recording shows: calls that share a process, a running firstword, warnings, and an older release."""

import asyncio
import subprocess
from contextlib import suppress

import pytest
import uvloop
from yarl import URL

from tests.field import shared
from tests.field.recipe import LABELS
from tests.field.record import FRAMEWORKS, Run, Worker, played, scripts_of
from tests.field.score import BARS, TOLERANCE, score_of
from tests.field.test_timings import entries_of, lookups_in, shown
from tests.real.voice_line import KEY
from tests.support.outside import ROOT, program
from tests.support.rig import until

pytestmark = [pytest.mark.real, pytest.mark.timeout(400)]

RELEASED = "e8b921a"
DIRECT = [f"{framework}-{recipe}-direct" for framework in FRAMEWORKS for recipe in ("lookup", "speech-to-speech")]
NO_DETECTOR = "livekit-default-detector-openai"


class TappedRun(Run):
    """Keeps every byte that the agent sends to firstword, and what firstword serves afterwards."""

    sent = b""

    async def serve(self, stack):
        firstword_url, services_url = await super().serve(stack)
        tap = await stack.enter_async_context(await asyncio.start_server(self._pass_on, "127.0.0.1", 0))
        return str(URL(firstword_url).with_port(tap.sockets[0].getsockname()[1])), services_url

    async def _pass_on(self, from_agent, to_agent):
        from_firstword, to_firstword = await self.firstword.connect()

        async def copy(reader, writer, keep):
            while data := await reader.read(65536):
                self.sent += data if keep else b""
                writer.write(data)
            writer.close()

        await asyncio.gather(copy(from_agent, to_firstword, True), copy(from_firstword, to_agent, False))

    async def look(self):
        self.turn_count = len(shown(self.name, self.folder)) + 1  # with the greeting

        async def has_counted_all():
            self.counted = await self.firstword.metric("turns_total", upstream="direct", basis="voice")
            return self.counted == self.turn_count

        with suppress(TimeoutError):  # the tests say what is missing
            await until(has_counted_all, 45)
        self.call_id = entries_of(self.name, self.folder)[0]["call_id"]
        self.of_the_agent = await self.firstword.metric("turns_total", agent=LABELS["agent"])
        filters = [f"{label}={value}" for label, own in LABELS.items() for value in (own, "another")]
        paths = [f"/ui/calls/{self.call_id}", "/ui/calls", *(f"/ui/calls?{each}" for each in filters)]
        self.pages = {path: await self.firstword.page(path) for path in paths}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder, released = tmp_path_factory.mktemp("timings"), tmp_path_factory.mktemp(RELEASED)
    archive = subprocess.check_output([program("git"), "archive", RELEASED, "agent", "proxy"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
    scripts = scripts_of([*(f"{framework}-*" for framework in FRAMEWORKS), NO_DETECTOR])

    def run(name, kind=Run, **options):
        return kind(name, scripts[name], folder, **options)

    workers = [Worker(run(NO_DETECTOR))]
    for each in FRAMEWORKS:
        workers += [
            Worker(run(f"{each}-lookup-direct", TappedRun), run(f"{each}-lookup-in-thread-openai")),
            Worker(run(f"{each}-speech-to-speech-direct", TappedRun)),
            Worker(run(f"{each}-plain-openai"), package=released / "agent"),
            Worker(run(f"{each}-lookup-openai", checkout=released)),
        ]
    by_name = {run.name: run for worker in workers for run in worker.runs}

    async def play():
        async with played(workers):
            assert not [(run.problems, run.log) for run in by_name.values() if run.problems]
            await asyncio.gather(*(by_name[name].look() for name in DIRECT))

    uvloop.run(play())
    return by_name


def warnings_of(run):
    return [line for line in run.log.splitlines() if "firstword:" in line]


def faults_of(run):
    return BARS["with-timings"](score_of(run.name, run.folder))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_lookup_goes_to_its_own_call_when_two_share_a_process(live, framework):
    for recipe, planted in {
        "lookup-direct": shared.SLOW_LOOKUP,
        "lookup-in-thread-openai": shared.QUICK_LOOKUP,
    }.items():
        run = live[f"{framework}-{recipe}"]
        assert sorted(lookups_in(run.name, run.folder))[1] == pytest.approx(planted, abs=TOLERANCE)
        stages = [stage for entry in entries_of(run.name, run.folder) for stage in entry.get("stages", ())]
        named = [(each["end_ms"] - each["start_ms"]) / 1000 for each in stages if each.get("service") == "retrieval"]
        assert named == pytest.approx([planted] * 3, abs=0.3)  # near enough to tell whose they are


@pytest.mark.parametrize("name", DIRECT)
def test_with_no_proxy_in_the_path_turns_reach_the_metrics_and_the_page(live, name):
    run = live[name]
    assert faults_of(run) == warnings_of(run) == []
    assert run.counted == run.turn_count
    assert run.call_id in run.pages["/ui/calls"]
    assert run.pages[f"/ui/calls/{run.call_id}"].count('<article id="turn-') == run.turn_count


@pytest.mark.parametrize("name", DIRECT)
def test_neither_the_providers_key_nor_any_words_reach_that_firstword(live, name):
    sent = live[name].sent.decode()
    assert sent.count("POST /v1/firstword/turns") == sent.count("HTTP/1.1") == live[name].turn_count
    assert [each for each in (KEY, "authorization", "parking", "clinic") if each in sent.lower()] == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_labels_reach_the_metrics_and_the_pages_filters(live, framework):
    run = live[f"{framework}-lookup-direct"]
    assert run.of_the_agent == run.turn_count
    for label, value in LABELS.items():
        assert run.call_id in run.pages[f"/ui/calls?{label}={value}"]
        assert run.call_id not in run.pages[f"/ui/calls?{label}=another"]


def test_livekit_realtime_with_its_default_detector_gives_one_warning_with_the_cure(live):
    run = live[NO_DETECTOR]
    (warning,) = warnings_of(run)
    assert "vad=" in warning
    assert [(turn["basis"], turn["verdict"]) for turn in shown(run.name, run.folder)] == [("model", "met")] * 3


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_released_package_works_with_this_proxy(live, framework):
    run = live[f"{framework}-plain-openai"]
    assert faults_of(run) == warnings_of(run) == []
    assert {turn["basis"] for turn in shown(run.name, run.folder)} == {"voice"}
    assert not any(entry.get("speech_start_ms") for entry in entries_of(run.name, run.folder))  # so it was that package


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_released_proxy_gets_the_timings_that_it_knows_and_the_user_one_warning(live, framework):
    run = live[f"{framework}-lookup-openai"]
    (warning,) = warnings_of(run)
    assert "too old" in warning and faults_of(run) == []
    for turn in shown(run.name, run.folder):
        assert turn["voice_to_voice_ms"] and {"endpointing", "transcription", "synthesis"} <= set(turn["stages_ms"])
