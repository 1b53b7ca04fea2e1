"""Whether a model calls a tool, and whether it reads the result, in each script and each form."""

import json
import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, product
from statistics import median

import msgspec
from msgspec import Struct

from proxy.analysis.cells import NONE, Table, number, table
from proxy.analysis.summary import Group
from proxy.config.settings import Config
from proxy.formats import FORMATS
from proxy.formats.base import events_of
from proxy.lab import clinic, prompts
from proxy.lab.experiment import (
    COST_HEADING,
    Plan,
    Results,
    briefly,
    conditions,
    cost_of_a_thousand,
    failures_of,
    group,
    side_by_side,
)
from proxy.lab.sender import Sender, Sent
from proxy.lab.targets import COMPOSERS, Target
from proxy.model.record import Record
from proxy.prompt.composer import Body

# Each language's question, and the words that a password is drawn from. The fact is in the script itself,
# since a number would get through any escaping.
LANGUAGES = {
    "English": ("What is the password for my booking?", "mango tiger river lotus silver candle peacock mountain"),
    "Hindi": ("मेरी बुकिंग का पासवर्ड क्या है?", "केला बाघ नदी कमल बादल दीपक मोर पर्वत"),
    "Telugu": ("నా బుకింగ్ పాస్\u200cవర్డ్ ఏమిటి?", "మామిడి పులి సముద్రం కమలం వెండి దీపం నెమలి కొండ"),
    "Tamil": ("என் முன்பதிவின் கடவுச்சொல் என்ன?", "மாம்பழம் புலி மேகம் தாமரை வெள்ளி விளக்கு மயில் மலை"),
    "Bengali": ("আমার বুকিংয়ের পাসওয়ার্ড কী?", "আপেল বাঘ নদী পদ্ম মেঘ প্রদীপ হাতি পর্বত"),
    "Arabic": ("ما هي كلمة المرور لحجزي؟", "تفاحة نمر نهر وردة فضة شمعة طاووس جبل"),
    "Chinese": ("我的预约密码是什么？", "芒果 老虎 河流 莲花 白银 蜡烛 孔雀 高山"),
}
CALL, *FORMS = STEPS = ("call", "readable", "escaped", "late")
_HEADINGS = ("Calls the tool", *(f"Reads it {form}" for form in FORMS))
_TOOL = clinic.tool("get_booking", "Look up a booking and its password.", "booking")
_FOLLOW_UP_BYTES = 400  # about what a call and its result add
_SYSTEM = (
    f"You are a receptionist on the phone, and the caller's booking is B17. Use {_TOOL.name} to answer questions "
    "about it. Reply in one sentence in the caller's language, and say a password exactly as it is written."
)


class Score(Struct):
    target: str
    api: str
    language: str
    step: str
    right: int
    answered: int
    failed: int
    skipped: int  # because the model made no call to answer
    prompt_tokens: float | None


def _first_request(api: str, language: str) -> Body:
    composer = COMPOSERS[api]
    return composer.opening(_SYSTEM, LANGUAGES[language][0]) | {"tools": [composer.tool(_TOOL)]}


def _follow_up(api: str, language: str, form: str, own: list[Body], password: Sequence[str]) -> Body:
    """The first request, the model's own reply to it, and the tool's result in one of its forms."""
    composer, request = COMPOSERS[api], _first_request(api, language)
    found = {"asked": LANGUAGES[language][0], "password": " ".join(password)}
    result = json.dumps(found, ensure_ascii=form == "escaped")
    history = request[composer.history]
    history += own + composer.tool_results(own, '{"status": "running"}' if form == "late" else result)
    if form == "late":
        late = {"type": "async_tool", "status": "finished", "tool_call_id": _call_id(api, request), "result": result}
        history += composer.next_turn(own, "One moment.", json.dumps(late, ensure_ascii=False))
    return request


def _call_id(api: str, request: Body) -> str:
    conversation = FORMATS[api].read_conversation(msgspec.json.encode(request))
    return next((part.call_id for part in conversation.parts if part.name == _TOOL.name), "") if conversation else ""


class ToolCheck:
    title = "Tool use"

    def __init__(
        self, targets: Sequence[Target], config: Config, runs: int, max_tokens: int, concurrency: int | None
    ) -> None:
        self._targets, self._config, self._runs, self._max_tokens = targets, config, runs, max_tokens
        self._concurrency = concurrency
        self._trials: defaultdict[tuple[str, str, str], list[tuple[Record, bool]]] = defaultdict(list)

    def plan(self) -> Plan:
        sizes = []
        for target in self._targets:
            firsts = sum(len(self._encoded(target, _first_request(target.api, language))) for language in LANGUAGES)
            follow_ups = _FOLLOW_UP_BYTES * len(FORMS) * len(LANGUAGES)
            sizes.append((target, (firsts * len(STEPS) + follow_ups) * self._runs))
        remark = (
            f"Each reply is capped at {self._max_tokens} tokens. A model that does not call the tool gets fewer. "
            + conditions(self._targets, self._concurrency)
        )
        requests = len(LANGUAGES) * len(STEPS) * self._runs
        return Plan(requests, sizes, remark, self._concurrency, reply_cap=self._max_tokens)

    async def run(self, sender: Sender) -> None:
        jobs = [(name, random.sample(words.split(), 2)) for name, (_, words) in [*LANGUAGES.items()] * self._runs]
        if self._concurrency:
            await side_by_side(self._targets, jobs, self._concurrency, partial(self._converse, sender))
        else:
            for job, target in product(jobs, self._targets):
                await self._converse(sender, target, job)

    def results(self) -> Results:
        scores, groups = {}, []
        for target in self._targets:
            scores[target.label] = [self._score(target, *each) for each in product(LANGUAGES, STEPS)]
            trials = (trial for key, each in self._trials.items() if key[0] == target.name for trial in each)
            groups.append(group(target.label, (record for record, _ in trials)))
        ranked = sorted(groups, key=lambda each: -_right(scores[each.name]))
        by_language = [self._by_language(target, scores[target.label]) for target in self._targets]
        tables = [_summary(ranked, scores), *by_language]
        shown = 2 if len(self._targets) == 1 else 1  # there is room for one target's languages
        data = {"scores": list(chain(*scores.values())), "targets": groups, "concurrency": self._concurrency}
        return Results(_answer(ranked, scores), tables[:shown], tables[shown:], data, groups)

    def _by_language(self, target: Target, scores: list[Score]) -> Table:
        rows = []
        for language in LANGUAGES:
            own = [score for score in scores if score.language == language]
            tokens = " / ".join(number(score.prompt_tokens) for score in own[1:])
            rows.append((language, *map(_cell, own), tokens))
        notes = [conditions([target], self._concurrency)]
        if any(score.skipped for score in scores):
            notes.append("Skipped: the model made no call, or its request failed, so there was none to answer.")
        header = ("Language", *_HEADINGS, "Prompt tokens of each")
        return table(f"Tool use: {target.label}", header, rows, " ".join(notes).strip())

    async def _converse(self, sender: Sender, target: Target, job: tuple[str, list[str]]) -> None:
        language, password = job

        async def ask(step: str, request: Body) -> Sent:
            labels = {"agent": f"tools, {step}", "language": language}
            return await sender.send(target, self._encoded(target, request), labels, must_suit=True)

        sent = await ask(CALL, _first_request(target.api, language))
        called = not sent.record.failed and any(call.name == _TOOL.name for call in sent.tool_calls)
        self._trials[target.name, language, CALL].append((sent.record, called))
        if not called:  # an invented call would lack the signature or reasoning that providers want back
            return
        own = COMPOSERS[target.api].own_messages(events_of(sent.reply))
        for form in FORMS:
            sent = await ask(form, _follow_up(target.api, language, form, own, password))
            said = unicodedata.normalize("NFKC", sent.words).casefold()
            self._trials[target.name, language, form].append((sent.record, all(word in said for word in password)))

    def _encoded(self, target: Target, request: Body) -> bytes:
        return prompts.encoded(request, target, self._config, self._max_tokens)

    def _score(self, target: Target, language: str, step: str) -> Score:
        trials = self._trials[target.name, language, step]
        answered = [right for record, right in trials if not record.failed]
        tokens = [record.prompt_tokens for record, _ in trials if record.prompt_tokens]
        no_calls = sum(not called for _, called in self._trials[target.name, language, CALL])
        return Score(
            target=target.name,
            api=target.api,
            language=language,
            step=step,
            right=sum(answered),
            answered=len(answered),
            failed=len(trials) - len(answered),
            skipped=0 if step == CALL else no_calls,
            prompt_tokens=median(tokens) if tokens else None,
        )


def _right(scores: Iterable[Score]) -> int:
    return sum(score.right for score in scores)


def _answer(ranked: list[Group], scores: dict[str, list[Score]]) -> list[str]:
    best = scores[ranked[0].name]
    level = [each.name for each in ranked if _right(scores[each.name]) == _right(best)]
    count = f"{_right(best):,} of {sum(score.answered + score.failed + score.skipped for score in best):,} steps right"
    if len(ranked) == 1:
        sentences = [f"{level[0]} got {count}."]
    elif len(level) == 1:
        sentences = [f"{level[0]} did best, with {count}."]
    else:
        sentences = [f"These are level, with {count}: {briefly(level)}."]
    missed = list(dict.fromkeys(score.language for score in best if score.right < score.answered))
    if missed and len(level) == 1:
        sentences.append(f"It made mistakes in {'every language' if missed == [*LANGUAGES] else ', '.join(missed)}.")
    return sentences + failures_of((each.name, [each]) for each in ranked)


def _summary(ranked: list[Group], scores: dict[str, list[Score]]) -> Table:
    def cell(own: list[Score]) -> str:
        answered = sum(score.answered for score in own)
        return f"{_right(own)}/{answered}" if answered else NONE

    rows = []
    for each in ranked:
        steps = ([score for score in scores[each.name] if score.step == step] for step in STEPS)
        rows.append((each.name, *map(cell, steps), cost_of_a_thousand(each)))
    note = (
        "Right, of those answered. A reply must hold the random password from the tool's result, which comes as "
        "readable text, as \\uXXXX escapes, or late. Repair is off."
    )
    return table("Tool use in all languages", ("Target", "Calls it", *map(str.title, FORMS), COST_HEADING), rows, note)


def _cell(score: Score) -> str:
    parts = [f"{score.right}/{score.answered}"] if score.answered else []
    parts += [f"{count} {what}" for count, what in ((score.failed, "failed"), (score.skipped, "skipped")) if count]
    return ", ".join(parts) or NONE
