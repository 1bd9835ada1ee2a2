"""An answer's text, less any stop string and whatever follows it."""

from collections.abc import Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        # The stop string that was found.
        self.stopped: str | None = None
        self._stops = stops
        # What has not been sent: it may become a stop string, or begins with one.
        self.held = ""

    def add(self, text: str, *, last: bool = False, may_stop: bool = True) -> str:
        """Return the text that is now safe to send. The last call also releases what was held."""
        text, stops = self.held + text, self._stops if may_stop else ()
        if self.stopped:
            self.held = text
            return ""
        found = [(place, stop) for stop in stops if (place := text.find(stop)) >= 0]
        if found:
            place, self.stopped = min(found)
            self.held = text[place:]
            return text[:place]
        settled = len(text)
        if not last:
            settled = min((possible_start(text, stop) for stop in stops), default=settled)
        self.held = text[settled:]
        return text[:settled]


def possible_start(text: str, marker: str) -> int:
    """The first place from which `text` could still grow into `marker`, or else its end."""
    place = text.find(marker[0], max(0, len(text) - len(marker) + 1))
    while place >= 0 and not marker.startswith(text[place:]):
        place = text.find(marker[0], place + 1)
    return len(text) if place < 0 else place
