"""What `firstword show` and the page tell of a call and of a request. Each case is read in both."""

import html
import re
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from proxy.history.queries import Queries
from proxy.history.store import Store
from proxy.model.record import Record
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TimedStage
from proxy.report.call_view import call_view
from proxy.report.load import Loader
from proxy.turns.grouping import calls_of
from proxy.web.site import Site
from tests.field import runs, truth
from tests.released.surface import json_output, output
from tests.support.calls import Script
from tests.support.history import EPOCH, MINUTE
from tests.support.records import write
from tests.turns.test_voice import spoke, timing

FILLER = "Let me look that up for you, it should take only a moment or two."  # 4,333 ms of speech
HOUR = 60 * MINUTE


def page_of(entries, target):
    with closing(Store(None)) as store:
        store.add(map(msgspec.json.encode, entries))
        answer = Site(lambda: Queries(store)).answer(target)
    assert answer.status == 200
    return answer.body.decode()


def words_in(page):
    main = page[page.index("<main") :]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", main)).split())


@pytest.fixture(params=["show", "page"])
def read(request, tmp_path):
    def read(*entries, of="c", zone="UTC"):
        if request.param == "show":
            return " ".join(output("show", of, write(tmp_path / "r.jsonl", entries), "--timezone", zone).split())
        return words_in(page_of(entries, f"/ui/{'requests' if of.startswith('fw_') else 'calls'}/{of}?tz={zone}"))

    return read


def hello(after=0):
    return Script().caller("Hello", after=after)


def with_tools(timed, *tools):
    return replace(timed, stages=(*timed.stages, *(TimedStage("tool", start, end, name) for name, start, end in tools)))


def cancelled_mid_sentence():
    marks = {"first_content_ms": 349.0, "first_answer_ms": 349.0}
    return hello().hang(1900, **marks).caller("Hello?", after=900).reply().records()


WORST = {
    "a model that never answered": (
        lambda: hello().hang(1800).caller("Hello?", after=900).reply().records(),
        "turn 1. The wait for a reply lasted over 1,800 ms, until the caller spoke again. All of it was spent waiting "
        "for the model. The model main:m sent no answer. The request was given up after 1,800 ms.",
    ),
    "a model that began and never finished a sentence": (
        cancelled_mid_sentence,
        "turn 1. The wait for a reply lasted over 1,900 ms, until the caller spoke again. Of that silence, 1,551 ms "
        "were spent waiting for the model to finish its first sentence. The model main:m began to write after 349 ms, "
        "but finished no sentence. The request was given up after 1,900 ms.",
    ),
    "a reply that was never played": (
        lambda: [*spoke().reply().records(), timing(0, until=4000)],
        "turn 1. The agent said nothing for over 4,000 ms, and no answer came. Of that silence, 2,780 ms were spent "
        "after the model had finished its reply. The model main:m had a first phrase ready after 400 ms. "
        "Its words were never played.",
    ),
    "a slow tool behind a spoken line": (
        lambda: hello().tool(7005, FILLER).reply().records(),
        "turn 1. The agent had its first words ready after 300 ms. Then nothing came from the model for about "
        "3,072 ms. That is over the limit for a later silence, which is 2,000 ms. Of that silence, 2,672 ms were spent "
        "waiting for the tool find_slots. The tool find_slots ran 7,005 ms, of which 2,672 were silent.",
    ),
    "a slow model, and then a longer silence that was a tool's": (
        lambda: hello().tool(9000, "One moment.", at=1500.0).reply().records(),
        "turn 1. The agent had its first words ready after 1,500 ms. That is over the budget, which is 1,000 ms. All "
        "of it was spent waiting for the model. Then nothing came from the model for about 8,667 ms. That is over the "
        "limit for a later silence, which is 2,000 ms. Of that silence, 8,267 ms were spent waiting for the tool",
    ),
    "a slow tool and then an error": (
        lambda: hello().tool(9000).error(57.0).records(),
        "turn 1. The wait for a reply lasted over 9,357 ms, and nothing more of this turn was seen. Of that silence, "
        "9,000 ms were spent waiting for the tool find_slots. The request to main:m failed after 57 ms. "
        "The provider answered with an error (HTTP 500).",
    ),
    "an error, and then a long wait": (
        lambda: hello().error(57.0).caller("Hello?", after=8000).reply().records(),
        "turn 1. The wait for a reply lasted about 8,057 ms, until the caller spoke again. Of that silence, 8,000 ms "
        "were spent after the request had failed. The request to main:m failed after 57 ms.",
    ),
    "the same with timings": (
        lambda: [*spoke().error(57.0).caller("Hello?", after=9000).reply().records(), timing(0, until=8777)],
        "turn 1. The agent said nothing for over 8,777 ms, until the caller spoke again. Of that silence, 8,000 ms "
        "were spent after the request had failed.",
    ),
    "an error while a filler was still being said": (
        lambda: hello().tool(500, FILLER).error(57.0).records(),
        "turn 1. The agent had its first words ready after 300 ms. The request to main:m failed after 57 ms.",
    ),
    "an error, and then nothing": (
        lambda: hello().error(57.0).records(),
        "turn 1. No reply was seen, and the records do not show how long the caller waited. "
        "The request to main:m failed after 57 ms.",
    ),
}


@pytest.mark.parametrize("case", WORST)
def test_the_worst_turn_is_told_first_and_describes_the_silence_that_it_quotes(read, case):
    entries, story = WORST[case]
    words = read(*entries())
    assert words.partition("The worst was ")[2].startswith(story), words
    assert "over 57 ms" not in words


def test_a_call_leads_with_how_many_turns_were_on_time(read):
    good = hello().reply().caller("More").reply(phrase=900.0)
    assert "All 2 turns were on time. The longest silence was 900 ms." in read(*good.records())
    bad = good.caller("And").reply(phrase=1200.0).caller("So").error().caller("Well?").tool(None)
    assert "2 of 4 turns were on time; 1 was late, 1 failed. 1 more could not be judged." in read(*bad.records())


def test_a_number_that_rings_twice_has_two_conversations(read, tmp_path):
    call = hello().reply().caller("A slot?").reply(phrase=1500.0)
    call.history.clear()
    records = call.caller("Hello again", after=5 * MINUTE).reply().records()
    first, second = read(*records).split("Conversation 1")[1].split("Conversation 2")
    assert "1 of 2 turns was on time; 1 was late." in first and "Cost of 2 requests" in first
    assert "The one turn was on time" in second and "Cost of 1 request" in second
    request = read(*records, of="fw_2")
    assert "had a first phrase ready after 400 ms" in request and "Prompt changed" not in request
    path = write(tmp_path / "both.jsonl", records)
    turns = json_output("show", "c", path)["turns"]
    assert [(turn["conversation"], turn["turn"]) for turn in turns] == [(1, 1), (1, 2), (2, 1)]
    assert json_output("report", path)["turns"]["calls"] == 2


def test_timings_alone_make_two_conversations_after_a_long_quiet():
    timings = [timing(at, [(1000, 2000)], until=3000, direct=True) for at in (0, 10_000, HOUR)]
    assert [[turn.number for turn in call.turns] for call in calls_of(timings)] == [[1, 2], [1]]


def test_the_agents_own_time_for_a_tool_stands_in_every_output(read, tmp_path):
    """The agent holds the result until its filler has been said, so the next request comes 3 s after the call."""
    timed = with_tools(timing(0, [(1100, 4100), (4600, 6000)]), ("find_slots", 1030, 1530))
    entries = [*spoke().tool(3000).reply().records(), timed]
    assert "The tool find_slots ran 500 ms" in read(*entries)
    (tool,) = json_output("report", write(tmp_path / "all.jsonl", entries))["tools"]
    assert tool["duration_ms"]["max"] == 500


def test_tools_that_ran_together_share_the_silence_by_their_own_times():
    asks, reads = spoke().tool(4000).reply().records()
    timed = with_tools(timing(0, [(5500, 7000)]), ("quick", 1020, 2020), ("slow", 1020, 5020))
    (call,) = calls_of([replace(asks, tools_called=("quick", "slow")), reads, timed])
    runs = [(run.name, run.took.ms, run.silent_ms) for run in call.turns[0].tools]
    assert runs == [("quick", 1000, 800), ("slow", 4000, 3200)]


def test_a_tool_that_ran_twice_has_each_silence_once():
    stages = (("model", 0, 300), ("model", 1300, 1600), ("model", 3600, 3900))
    timed = with_tools(timing(0, [(4000, 5000)], stages, direct=True), ("look", 300, 1300), ("look", 1600, 3600))
    (call,) = calls_of([timed])
    assert [(run.took.ms, run.silent_ms) for run in call.turns[0].tools] == [(1000, 1000), (2000, 2000)]


def test_cost_that_is_not_known_is_never_zero(read):
    first, second = hello().reply(completion_tokens=5).caller("More").reply(completion_tokens=6).records()
    assert "Cost of 2 requests: not known; 2 requests have no price. Tokens: 18 in and 11 out." in read(first, second)
    first = replace(first, cost_usd=0.0031, price_source="genai-prices 9.9")
    words = read(first, replace(second, prompt_tokens=None, completion_tokens=None))
    assert "at least $0.0031; 1 request has no token counts. Tokens: at least 9 in and 5 out." in words
    assert "Prices are from genai-prices 9.9." in words
    assert "Cost of 2 requests: $0.0051." in read(first, replace(second, cost_usd=0.002))
    assert "Tokens and cost are not known" in read(timing(0, [(1000, 2000)], direct=True))
    assert re.search(r"Cost ?not known", read(first, second, of=second.id))


def test_times_are_in_the_readers_zone(read):
    records = hello().reply().caller("More", after=MINUTE).reply().records()
    words = read(*records, zone="Asia/Kolkata")
    assert "2026-01-01 05:30:00 Asia/Kolkata" in words and "05:31:00" in words and "00:01:00" not in words
    assert "2026-01-01 05:31:00.500 Asia/Kolkata" in read(*records, of="fw_1", zone="Asia/Kolkata")


def test_background_requests_and_races_are_told_beside_their_turn(read):
    lost = {"role": "primary", "upstream": "main", "model": "m", "start_ms": 0, "status": 429, "first_answer_ms": None}
    lost |= {"outcome": "http_error", "used": False}
    won = lost | {"role": "backup", "model": "spare", "start_ms": 80, "first_answer_ms": 300, "outcome": "ok"}
    words = read(*hello().beside().reply(attempts=[lost, won | {"used": True, "cause": "failed"}]).records())
    assert re.search(r"Background request[ \w]*: The model main:tiny", words)
    assert "The model main:spare had a first phrase ready after 400 ms." in words
    assert "Primary main:m was asked at 0 ms. The provider answered with an error (HTTP 429)." in words
    assert "Backup main:spare was asked at 80 ms, because the primary failed. Its reply was used." in words


def test_a_shadow_is_told_under_its_request_and_its_cost_is_kept_apart(read):
    (real,) = hello().reply(completion_tokens=5, cost_usd=0.002).records()
    fields = {"id": "fw_s", "event": "shadow", "shadow": "oss", "shadow_of": real.id, "model": "other"}
    fields |= {"first_phrase_ms": 150.0, "cost_usd": 0.0005}
    words = read(real, msgspec.convert(msgspec.to_builtins(real) | fields, ShadowRecord))
    assert "Shadow oss, which nobody heard: The model main:other had a first phrase ready after 150 ms." in words
    assert "Cost of 1 request: $0.0020." in words and "Cost of 1 shadow, on top of that: $0.00050." in words


def test_a_request_says_when_its_turn_is_only_the_models_part(tmp_path):
    records = spoke().reply().records()
    for entries, says in ((records, True), ([*records, timing(0, [(1450, 3000)])], False)):
        shown = " ".join(output("show", "fw_0", write(tmp_path / "r.jsonl", entries)).split())
        assert ("only the model's part of the silence" in shown) == says


def test_a_failed_request_says_what_to_check_and_what_the_caller_went_through(read):
    records = hello().error(57.0).caller("Hello?", after=8000).reply().records()
    words = read(replace(records[0], status=401), records[1], of="fw_0")
    assert "failed after 57 ms. The provider answered with an error (HTTP 401). Check the API key" in words
    assert "about 8,057 ms" in words


def test_the_page_names_its_tab_anchors_each_turn_and_leads_back_to_the_same_list():
    records, chosen = hello().reply().caller("More").reply().records(), "agent=default&amp;order=newest&amp;page=2"
    call, request = (page_of(records, f"/ui/{at}?{html.unescape(chosen)}") for at in ("calls/c", "requests/fw_1"))
    assert "<title>Call c · " in call and "<title>Request fw_1 · " in request
    assert re.findall(r'<article id="turn-(\d+)"', call) == [str(EPOCH), str(EPOCH + 3500)]
    assert f'id="back" href="../../ui/calls?{chosen}"' in call
    assert f'href="../../ui/requests/fw_1?{chosen}"' in call
    assert f'id="back" href="../../ui/calls/c?{chosen}#turn-{EPOCH + 3500}"' in request


def figures(pattern, words):
    return [int(found.replace(",", "")) for found in re.findall(pattern.replace("N", r"([\d,]+)"), words)]


SILENCE = r"(?:caller waited|first spoke after|greeting began after|said nothing for|silent for|lasted|model for"
SILENCE += r"|(?:greeting was|reply|words) ready after) (?:about |over )?N ms"


def recorded_turns(with_timings):
    for name in runs.recorded():
        entries = [each for each in Loader([runs.records_of(name)]).records() if with_timings or type(each) is Record]
        for call in calls_of(entries):
            for view in call_view([call]).conversations[0].turns:
                yield name, view


@pytest.mark.slow
@pytest.mark.parametrize("with_timings", [True, False])
def test_in_every_recorded_call_the_sentences_have_the_turns_figures(with_timings):
    checked = 0
    for name, view in recorded_turns(with_timings):
        turn, story = view.turn, " ".join(view.story)
        where = f"{name}, {view.title}: {story}"
        assert all(re.fullmatch(r"[A-Z].*\.", sentence) for sentence in view.story) and "None" not in story, where
        lengths = [round(round(end - start, 3)) for start, end in turn.silences]
        assert sum(part.end - part.start for part in view.parts) == pytest.approx(sum(lengths), abs=len(lengths)), where
        for ran, silent in zip(figures("ran N ms, of", story), figures(r"ran \S+ ms, of which N", story), strict=True):
            assert (ran, silent) in [(round(run.took.ms), round(run.silent_ms)) for run in turn.tools if run.took]
            assert silent <= ran, where
        if not turn.verdict or view.dead_air == "not known":
            continue
        checked += 1
        told = figures(SILENCE, story)
        assert told[0] == lengths[0] and set(told) <= set(lengths), where
        assert max(told) == round(turn.dead_air_ms) == figures("N ms", view.dead_air)[0], where
        assert ("That is over" in story) == (turn.verdict == "late") or turn.is_slowest, where
        assert ("spent" in story) == (turn.verdict in ("late", "failed", "unanswered")), where
        silence = 0
        for sentence in view.story:  # its parts are those of the silence that was quoted last
            silence = next(iter(figures(SILENCE, sentence)), silence)
            if sentence.startswith("Of that silence"):
                parts = figures("N ms", sentence)
                assert parts == sorted(parts, reverse=True) and sum(parts) <= silence + len(parts), where
    assert checked > 800


@pytest.mark.slow
def test_in_every_recorded_call_the_sentences_agree_with_the_stopwatch():
    errors = []
    for name, view in recorded_turns(with_timings=True):
        began, story = view.turn.origin / 1000, " ".join(view.story)
        true = [turn for turn in truth.turns_of(runs.stopwatch_of(name)) if turn.opened <= began < turn.ended]
        if view.turn.verdict and true and true[0].verdict:
            errors.append(abs(max(figures(SILENCE, story)) - true[0].dead_air * 1000))
            says_no_answer = "until the caller spoke again" in story or "no answer came" in story
            assert says_no_answer or not view.turn.is_slowest, (name, story)
            assert not (says_no_answer and true[0].answered), (name, story)
    assert len(errors) > 1000
    assert sorted(errors)[int(0.95 * len(errors))] <= 50
