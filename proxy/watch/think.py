"""Separates a leading <think> block from the text meant for the caller."""

_CLOSER_OF = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>"}
_TAGS = (*_CLOSER_OF, *_CLOSER_OF.values())


class ThinkFilter:
    """Feed it text until it returns some for the caller. From then on, all text is the caller's."""

    __slots__ = ("_closer", "_held", "thought")

    def __init__(self) -> None:
        self.thought = False
        self._closer = ""
        self._held = ""

    @property
    def undecided(self) -> str:
        """Text that may yet turn out to be a tag."""
        return "" if self._closer else self._held

    def feed(self, piece: str) -> str:
        text, self._held, at = self._held + piece, "", 0
        while True:
            if self._closer:
                end = text.find(self._closer, at)
                if end < 0:
                    self._held = text[max(at, len(text) - len(self._closer)) :]
                    return ""
                at, self._closer = end + len(self._closer), ""
            while text[at : at + 1].isspace():
                at += 1
            if not text.startswith(_TAGS, at):
                break
            tag = text[at : text.index(">", at) + 1]
            # A closer alone ends reasoning that was marked some other way, as Gemini's is.
            self._closer = _CLOSER_OF.get(tag, "")
            self.thought = self.thought or bool(self._closer)
            at += len(tag)
        rest = text[at:]
        if not rest or (rest[0] == "<" and any(tag.startswith(rest) for tag in _TAGS)):
            self._held = rest
            return ""
        return rest
