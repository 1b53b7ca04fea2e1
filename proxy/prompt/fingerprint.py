"""A conversation reduced to hashes, which is all that is kept between a call's requests."""

from itertools import accumulate
from typing import NamedTuple

from proxy.prompt.conversation import Conversation, Part

_BY_THE_MODEL = ("assistant", "tool_call")
_IN_DIALOGUE = ("user", *_BY_THE_MODEL)  # instructions and tool results are often rewritten in place
WINDOW = 4


class Prefix(NamedTuple):
    """What a provider's prompt cache needs to see again."""

    tools: int
    tool_set: int
    system: int
    length: int  # of the history, less what follows the model's last part: agents may still change that
    history: int


class Fingerprint:
    def __init__(self, conversation: Conversation, seed: int) -> None:
        self.continues = conversation.continues
        history = [part for part in conversation.parts if part.kind != "system"]
        self._history = _chain(history, 0)
        schemas = tuple(schema for _, schema in conversation.tools)
        system = tuple(conversation.parts[: len(conversation.parts) - len(history)])
        settled = _after_last(history, _BY_THE_MODEL)
        self.prefix = Prefix(hash(schemas), hash(frozenset(schemas)), hash(system), settled, self._history[settled])

        self._dialogue = dialogue = [part for part in history if part.kind in _IN_DIALOGUE]
        self.chain = _chain(dialogue, seed)  # chain[n] stands for the first n parts of the dialogue
        self.by_caller = [part.kind == "user" for part in dialogue]
        self.stem = _after_last(dialogue, _BY_THE_MODEL)  # where the caller's unanswered words begin
        self.caller_turns = sum(
            now and not before for before, now in zip([False, *self.by_caller], self.by_caller, strict=False)
        )
        spoke = _after_last(dialogue, ("user",))
        self.last_words = hash((self.continues, *dialogue[max(0, spoke - 2) : spoke])) if spoke else None

    def window(self, end: int) -> int:
        """Stands for a few parts, for agents that trim the start of their history."""
        return hash((self.chain[0], *self._dialogue[end - WINDOW : end]))

    def change_since(self, earlier: Prefix) -> str | None:
        """The first part that a prompt cache would find changed."""
        if self.prefix.tools != earlier.tools:
            return "tool_order" if self.prefix.tool_set == earlier.tool_set else "tools"
        if self.prefix.system != earlier.system:
            return "system"
        if not self.continues and self._history[earlier.length : earlier.length + 1] != [earlier.history]:
            return "history"
        return None


def _chain(parts: list[Part], seed: int) -> list[int]:
    return list(accumulate(parts, lambda before, part: hash((before, part)), initial=seed))


def _after_last(parts: list[Part], kinds: tuple[str, ...]) -> int:
    return next((end for end in range(len(parts), 0, -1) if parts[end - 1].kind in kinds), 0)
