"""Simulated phone calls whose turns are known by construction. It follows docs/internals/rules.md, and not the code.

`python -m tests.turns.simulation SEED...` prints the share of turns that are recovered, and the errors by kind.
"""

import json
import random
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from proxy.model.tools import DEFAULT_ENDING_TOOLS, ends_call
from proxy.turns.auditor import Auditor
from proxy.turns.grouping import calls_of
from tests.support.calls import NO_MARKS
from tests.support.records import facts
from tests.support.streams import assistant, calls_tool, chat, tool_result, user

BETWEEN_CALLS = 1000  # ms, so that some sixty are under way at once
REQUEST_BUDGET, TURN_BUDGET, STALL_AFTER, TOLERANCE = 700, 1000, 2000, 2


class Language(NamedTuple):
    """Choices are divided by bars. There are few, so that calls are much alike."""

    hello: str
    common: str
    asks: str
    greetings: str
    openers: str
    answers: str
    fillers: str
    reprompts: str


ENGLISH = Language(
    "Hello?",
    "Yes|Yes|Yes|No|Okay|Hello|Thank you",
    "I would like an appointment on day {}|Is there a slot at {}|My number ends in {}|What does test {} cost",
    "Hello, this is the clinic. How can I help?|Hello! Thanks for calling. What can I do for you?",
    "Sure, |Sure, |Okay, |Of course, |Thank you, |I see, |Right, ",
    "we have a slot at {}. Shall I book it?|that comes to {} dollars.|may I have your name?|is there anything else?",
    "One moment.|Let me check that for you.|Sure, I will look that up.",
    "Are you still there?|Hello, can you hear me?",
)
HINDI = Language(
    "हेलो?",
    "हाँ|हाँ|जी|नहीं|ठीक है|हेलो",
    "मुझे {} तारीख को समय चाहिए|क्या {} बजे स्लॉट मिलेगा|मेरा नंबर {} पर खत्म होता है",
    "नमस्ते, क्लिनिक में आपका स्वागत है।|नमस्ते! मैं आपकी क्या मदद करूँ?",
    "जी, |जी हाँ, |ठीक है, |ज़रूर, |धन्यवाद, ",
    "{} बजे का समय खाली है। बुक कर दूँ?|इसके {} रुपये लगेंगे।|आपका नाम क्या है?|और कुछ?",
    "एक पल।|जी, मैं देखती हूँ।",
    "क्या आप लाइन पर हैं?|हेलो, आवाज़ आ रही है?",
)


class Agent(NamedTuple):
    prompt: str
    model: str
    tools: tuple[str, ...]


RECEPTION = Agent("You are the receptionist of a clinic.", "m", ("find_slots", "find_patient", "end_call"))
OTHER_AGENTS = (
    Agent("You handle the clinic's bills.", "m", RECEPTION.tools),
    Agent("You are the clinic's nurse.", "large", ("find_chart", "find_dose", "end_call")),
    Agent("You take the caller's details.", "m", ("save_name", "save_phone", "hang_up")),
)


@dataclass
class TrueTurn:
    """Times are in ms, on the simulation's clock."""

    story: list[str]  # what happened in it, by which errors are grouped
    requests: list[str] = field(default_factory=list)
    start: int = 0
    wait: int | None = None
    speaks_until: int = 0
    later_silence: int = 0
    dead_air: int = 0
    verdict: str | None = None
    retried_slowly: bool = False  # the one case in which live verdicts are documented to differ

    @property
    def counts(self):
        return self.verdict and self.story[0] not in ("re-prompt", "late result")

    def hears(self, at, speech):
        if self.wait is None:
            self.wait = at - self.start
        else:
            self.later_silence = max(self.later_silence, at - self.speaks_until)
        self.speaks_until = max(self.speaks_until, at) + speech

    def ends(self, pending_until, verdict=None, asked_at=None):
        """`asked_at` is when the request that gave no phrase was first sent."""
        ran_past = asked_at is not None and pending_until - asked_at > TURN_BUDGET
        if ran_past and pending_until > self.speaks_until + 100:
            verdict = verdict or "unanswered"
        if self.wait is None:
            self.dead_air = pending_until - self.start
            self.verdict = verdict or ("unanswered" if self.dead_air > TURN_BUDGET else None)
        else:
            self.later_silence = max(self.later_silence, pending_until - self.speaks_until)
            self.dead_air = max(self.wait, self.later_silence)
            self.verdict = verdict or ("late" if self.wait > TURN_BUDGET or self.later_silence > STALL_AFTER else "met")


def system(content):
    return {"role": "system", "content": content}


class Phone:
    """One call, played out as it is made."""

    def __init__(self, name, draw, now):
        self.name, self.draw, self.now = name, draw, now
        self.language = HINDI if self.chance(0.25) else ENGLISH
        self.agent, self.history, self.sent, self.turns = RECEPTION, [], [], []
        self.ignored = self.left = False
        self.running = None  # the id of a tool call whose result will come late

        # The habits of its framework and its developer.
        self.keeps = draw.choice((6, 10, 20)) if self.chance(0.2) else 0
        self.has_clock, self.merges, self.speculates = self.chance(0.2), self.chance(0.5), self.chance(0.3)
        self.classifies = draw.choice(("last words", "transcript", "dialogue")) if self.chance(0.35) else None
        self.guards, self.summarises = self.chance(0.12), self.chance(0.2)
        self.side_model, self.streams_sides = draw.choice(("tiny", "m")), self.chance(0.5)
        self.play()

    def chance(self, share):
        return self.draw.random() < share

    def between(self, least, most):
        return self.draw.randint(least, most)

    def pick(self, choices):
        return self.draw.choice(choices.split("|")).format(self.between(1, 30))

    def latency(self):
        return self.between(900, 1900) if self.chance(0.1) else self.between(250, 800)

    def sentence(self):
        return self.pick(self.language.openers) + self.pick(self.language.answers)

    # The course of the call

    def play(self):
        if self.chance(0.6):
            self.answer("greeting", self.pick(self.language.greetings))
        elif self.chance(0.6):  # a fixed one, which no model wrote
            self.history.append(assistant(self.pick(self.language.greetings)))
        for _ in range(self.between(2, 14)):
            if self.left:
                break
            self.exchange()
        if not self.left and self.chance(0.4):
            self.goodbye()
        if self.summarises:
            self.aside("Summarise this call.", [self.transcript()], "The caller asked for a slot.", after=2000)

    def exchange(self):
        if self.history and not self.ignored:
            self.lull()
        if not self.left:
            self.answer(self.caller_speaks())

    def lull(self):
        if self.running and self.chance(0.7):
            self.now += self.between(100, 2000)
            late = {"type": "async_tool", "status": "finished", "tool_call_id": self.running, "result": '"10 am"'}
            self.history.append({"role": self.pick("developer|user"), "content": json.dumps(late)})
            self.running = None
            self.answer("late result")
        elif self.chance(0.05):
            self.now += self.between(5000, 12_000)
            nudge = [system("The caller is quiet. Ask if they are there.")] * self.chance(0.6)
            self.history += nudge
            self.answer("re-prompt", self.pick(self.language.reprompts))
        elif self.chance(0.02):
            self.now += self.between(15_000, 50_000)  # looking for a card
        elif self.chance(0.02):
            self.agent = self.draw.choice(OTHER_AGENTS)  # a flow moves on by itself
        elif self.summarises and len(self.history) > 12 and self.history[-2]["role"] == "user":
            self.aside("Summarise this call.", [self.transcript()], "The caller asked for a slot.")
            self.history[:-2] = [system(f"So far: the caller asked for slot {self.between(1, 30)}.")]

    def caller_speaks(self):
        if self.ignored:
            story, words = "hello", self.language.hello
        else:
            self.now += self.between(600, 4000)
            story, words = "words", self.pick(self.language.common if self.chance(0.45) else self.language.asks)
            if words.count(" ") > 2 and self.chance(0.5 if self.speculates else 0.06):
                story, words = self.false_start(words)
        if self.ignored and self.merges and self.history and self.history[-1]["role"] == "user":
            story, words = "merged hello", f"{self.history.pop()['content']} {words}"
        self.history.append(user(words))
        if self.classifies:
            shown = {"last words": [user(words)], "transcript": [self.transcript()], "dialogue": self.window()}
            verdict = "YES" if self.chance(0.1) else "NO"
            self.aside("Is this an emergency?", shown[self.classifies], verdict, after=self.between(-5, 5))
        return story

    def false_start(self, words):
        """A request on half of the sentence, which nobody hears. An adopted one is like any other request."""
        *first, rest = words.split(" ", self.between(2, 3))
        self.history.append(user(" ".join(first)))
        phrase, spoke_on = self.latency(), self.between(80, 950)
        if self.speculates and phrase + 100 < spoke_on:
            story = "dropped speculation"
            self.send(phrase + 100, self.sentence(), phrase)
        else:
            story = "cancelled speculation" if self.speculates else "pause"
            self.give_up(min(spoke_on, phrase - 1))
        self.now += self.between(20, 600) if self.speculates else self.between(800, 3000)
        if self.speculates or self.merges:
            self.history.pop()
            return story, words
        return story, rest

    def goodbye(self):
        turn = self.open(self.caller_speaks(), "ending tool")
        words = self.pick(self.language.openers) * self.chance(0.5)
        self.call_tools(turn, self.agent.tools[-1:], words)
        if words:
            turn.ends(self.now)

    # One turn

    def open(self, *story):
        if self.turns and self.turns[-1].verdict == "failed":
            self.turns[-1].ends(self.now, "failed")  # the caller waited until they spoke again
        self.ignored = False
        self.turns.append(TrueTurn(list(story), start=self.now))
        return self.turns[-1]

    def answer(self, story, words=None):
        turn, tools = self.open(story), 0 if words else self.draw.choices((0, 1, 2), (75, 21, 4))[0]
        for _ in range(tools):
            if not (self.gets_through(turn) and self.uses_tools(turn)):
                return
        if self.gets_through(turn):
            self.speak(turn, words or self.sentence())

    def gets_through(self, turn):
        """Plays whatever goes wrong before the model's next reply."""
        asked_at = self.now
        if self.chance(0.05):
            turn.story.append("hang")
            turn.requests.append(self.give_up(self.between(1100, 3500)))
            turn.ends(self.now, asked_at=asked_at)
            return self.is_ignored(turn, self.between(300, 1200))
        if self.chance(0.01):
            turn.story.append("hang-up")
            turn.requests.append(self.give_up(self.between(50, 1500)))
            turn.ends(self.now, asked_at=asked_at)
            self.left = True
            return False
        failing = self.chance(0.05)
        while failing:
            timed_out = self.chance(0.25)
            turn.story.append("timeout" if timed_out else "error")
            ms = self.between(3000, 5000) if timed_out else self.between(40, 600)
            turn.requests.append(self.give_up(ms) if timed_out else self.send(ms, outcome="http_error", status=503))
            if self.chance(0.3):
                turn.ends(self.now, None if timed_out else "failed", asked_at)  # giving up is no failure of the turn
                return self.is_ignored(turn, self.between(2000, 6000))
            pause = self.draw.choice((0, 100, 500, 1000, 2000)) + self.between(2, 60)
            turn.retried_slowly |= pause > 2000
            self.now += pause
            failing = self.chance(0.3)
        return True

    def is_ignored(self, turn, ms):
        self.now = max(self.now, turn.speaks_until) + ms
        self.ignored, self.left = True, self.chance(0.2)
        return False

    def uses_tools(self, turn):
        names = self.agent.tools[:2] if self.chance(0.2) else (self.draw.choice(self.agent.tools[:2]),)
        if hands_off := self.chance(0.12):
            names = (self.pick("route_caller|transfer_to_colleague"),)
        words = self.pick(self.language.fillers) * self.chance(0.5)
        turn.story.append("hand-off" if hands_off else "announced tool" if words else "silent tool")
        ids = self.call_tools(turn, names, words)
        if hands_off:
            self.agent = self.draw.choice(OTHER_AGENTS)
            self.now += self.between(5, 80)
        elif self.chance(0.04):
            turn.story.append("hang-up")
            turn.ends(self.now, "unknown")
            self.left = True
            return False
        elif self.chance(0.12):
            self.speak_over_tools(turn, ids)
            return False
        else:
            self.now += self.between(2000, 6000) if self.chance(0.2) else self.between(20, 900)
        self.history += [tool_result(self.pick("ok|ok|free at {}"), each) for each in ids]
        return True

    def speak_over_tools(self, turn, ids):
        """Pipecat cancels a tool when the caller speaks, or lets it run on. Either way it leaves a note."""
        runs_on = len(ids) == 1 and not self.running and self.chance(0.7)
        turn.story.append("runs on" if runs_on else "tool cancelled")
        for each in ids:
            note = json.dumps({"type": "async_tool", "status": "running", "tool_call_id": each})
            self.history.append(tool_result(note if runs_on else "CANCELLED", each))
        self.running = ids[0] if runs_on else self.running
        self.now, self.ignored = max(self.now, turn.speaks_until) + self.between(1200, 5000), True
        turn.ends(self.now)
        self.answer(self.caller_speaks())

    def call_tools(self, turn, names, words):
        phrase, start = self.latency(), self.now
        ms = phrase + self.between(20, 200)
        marks = {"first_tool_call_ms": phrase, "tool_call_done_ms": ms, "tools_called": tuple(names)}
        marks |= {"chose_silence": ends_call(names, DEFAULT_ENDING_TOOLS)} | (
            {} if words else {"first_answer_ms": phrase}
        )
        turn.requests.append(self.send(ms, words, phrase, **marks))
        if words:
            turn.hears(start + phrase, speech_ms(words))
        ids = [f"call_{self.draw.getrandbits(48):x}" for _ in names]
        calls = [calls_tool(each, name=name)["tool_calls"][0] for each, name in zip(ids, names, strict=True)]
        self.history.append({"role": "assistant", "content": words or None, "tool_calls": calls})
        return ids

    def speak(self, turn, words):
        phrase, start, barged_in = self.latency(), self.now, self.chance(0.12)
        outcome = "cancelled" if barged_in and self.chance(0.4) else "ok"
        turn.requests.append(self.send(phrase + self.between(30, 600), words, phrase, outcome=outcome))
        turn.hears(start + phrase, speech_ms(words))
        turn.ends(start + phrase)
        if self.guards:
            self.aside("Does this reply break a rule?", [user(words)], "SAFE", after=2)
        if barged_in:
            turn.story.append("barge-in")
            words = " ".join(words.split()[: self.between(1, words.count(" "))])
        self.history.append(assistant(words))
        self.now = max(self.now, turn.speaks_until) if not barged_in else self.now + speech_ms(words)

    # Requests

    def window(self):
        kept = self.history[-self.keeps :]
        while kept and kept[0]["role"] == "tool":  # providers refuse a result without its call
            kept = kept[1:]
        return kept

    def transcript(self):
        return user("\n".join(f"{each['role']}: {each['content']}" for each in self.history))

    def give_up(self, ms):
        if ms > STALL_AFTER:
            return self.send(ms, outcome="abandoned")
        return self.send(ms, outcome="cancelled", budget="late" if ms > REQUEST_BUDGET else None)

    def aside(self, prompt, messages, words, after=0):
        now, ms = self.now, self.between(150, 1200)
        self.now += after
        body = chat(system(prompt), *messages, model=self.side_model, stream=self.streams_sides)
        self.send(ms, words, ms, body, **({} if self.streams_sides else NO_MARKS | {"stream": False, "budget": None}))
        self.now = now

    def send(self, ms, words="", phrase=None, body=None, **fields):
        if not body:
            clock = f" The time is {self.now // 1000}." * self.has_clock
            tools = [{"type": "function", "function": {"name": name}} for name in self.agent.tools]
            body = chat(system(self.agent.prompt + clock), *self.window(), model=self.agent.model, tools=tools)
        usual = {"id": f"fw_{self.name}_{len(self.sent)}", "call_id": self.name, "model": body["model"]}
        usual |= NO_MARKS | {"duration_ms": ms, "status": 200, "overhead_ms": 1}
        if words:
            text = phrase - self.between(20, 120)
            usual |= {"first_content_ms": text, "first_answer_ms": text, "first_phrase_ms": phrase}
            usual["speech_ms"] = speech_ms(words)
        sent = facts(body, self.now / 1000, phrase, **usual | fields)._replace(opening=words)
        self.now += ms
        self.sent.append((self.now, sent))
        return usual["id"]


def speech_ms(words):
    return len(words) * 1000 // 15


class Simulation:
    def __init__(self, seed, calls=300):
        self.seed = seed
        draws = [random.Random(f"{seed} {number}") for number in range(calls)]
        phones = [Phone(f"c{at}", draw, draw.randrange(calls * BETWEEN_CALLS)) for at, draw in enumerate(draws)]
        self.sent = sorted((each for phone in phones for each in phone.sent), key=lambda each: each[0])
        self.turns = [turn for phone in phones for turn in phone.turns]

    def records(self, named=True):
        """Each is written when it ends, by any of three replicas. They are returned in no order."""
        draw, auditors, records = random.Random(self.seed), [Auditor() for _ in range(3)], []
        for _, sent in self.sent:
            if not named:
                sent = sent._replace(measurement=msgspec.structs.replace(sent.measurement, call_id=None))
            records.append(draw.choice(auditors).record(sent))
        draw.shuffle(records)
        return records

    def score(self, recovered):
        """The share of counted turns that are right, with invented ones against it, and each error's kind and id."""
        found = {turn.id: turn for turn in recovered if turn.verdict}
        counted = [turn for turn in self.turns if turn.counts]
        errors = []
        for true in counted:
            if fault := _fault(true, found.pop(true.requests[0], None)):
                errors.append((f"{fault}: {', '.join(true.story)}", true.requests[0]))
        owners = {request: ", ".join(turn.story) for turn in self.turns for request in turn.requests}
        errors += [(f"invented, {turn.verdict}: {owners.get(id, 'side request')}", id) for id, turn in found.items()]
        return 1 - len(errors) / (len(counted) + len(found)), errors


def _fault(true, turn):
    if not turn:
        return "lost"
    if [request.record.id for request in turn.requests] != true.requests:
        return "other requests"
    if turn.verdict != true.verdict:
        return f"{turn.verdict} for {true.verdict}"
    if (turn.wait_ms is None) != (true.wait is None) or abs((turn.wait_ms or 0) - (true.wait or 0)) > TOLERANCE:
        return "other wait"
    return "other dead air" if abs(turn.dead_air_ms - true.dead_air) > TOLERANCE else None


def turns_of(records):
    return [turn for call in calls_of(records) for turn in call.turns]


def main(seeds):
    simulations = [Simulation(seed) for seed in seeds]
    for named in (True, False):
        print("With call ids" if named else "Without call ids")
        kinds, examples = Counter(), {}
        for each in simulations:
            share, errors = each.score(turns_of(each.records(named)))
            print(f"  seed {each.seed}: {share:.2%}, {len(errors)} errors, {len(each.sent)} requests")
            kinds.update(kind for kind, _ in errors)
            examples |= {kind: f"seed {each.seed}, {id}" for kind, id in errors}
        for kind, count in kinds.most_common():
            print(f"  {count:6}  {kind} ({examples[kind]})")


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [1])
