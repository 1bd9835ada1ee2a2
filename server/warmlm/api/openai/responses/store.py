"""Recent responses, in memory, for requests that continue one or refer to its items."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import to_json

from warmlm.api.openai.responses.items import InputItem
from warmlm.errors import InvalidRequest, NotFound
from warmlm.json_object import Json

_MOST_RESPONSES = 1000
_MOST_BYTES = 128 * 10**6
_CONTINUED_SHARE = 0.1
_ITEM_BYTES, _REFERENCE_BYTES = 1000, 8
_GONE = "The server keeps only its latest responses, and none over a restart."


@dataclass(frozen=True, slots=True)
class StoredResponse:
    body: bytes
    # The whole conversation, so that it outlasts the responses that it began with.
    history: tuple[InputItem, ...]
    output: tuple[InputItem, ...]

    @property
    def size(self) -> int:
        """Without its items, which it shares with the rest of its conversation."""
        return len(self.body) + _REFERENCE_BYTES * len(self.history)


@dataclass(slots=True)
class _Charge:
    size: int
    holders: int = 0


class ResponseStore:
    def __init__(
        self, most_responses: int = _MOST_RESPONSES, most_bytes: int = _MOST_BYTES
    ) -> None:
        self._most_responses, self._most_bytes = most_responses, most_bytes
        # The least recently used first.
        self._responses = OrderedDict[str, StoredResponse]()
        # Those that have been continued, in the same order.
        self._continued = OrderedDict[str, None]()
        self._items: dict[str, InputItem] = {}
        # By each item's identity, so that it counts once however many responses hold it.
        self._charges: dict[int, _Charge] = {}
        self._bytes = 0

    def history(self, previous: str | None, items: Sequence[InputItem]) -> tuple[InputItem, ...]:
        earlier: tuple[InputItem, ...] = ()
        if previous is not None:
            if previous not in self._responses:
                message = f"Previous response with id {previous!r} not found. {_GONE}"
                raise InvalidRequest(message, "previous_response_id")
            self._responses.move_to_end(previous)
            earlier = self._responses[previous].history + self._responses[previous].output
        return (*earlier, *(self._resolve(item, place) for place, item in enumerate(items)))

    def add(self, response: Json, history: tuple[InputItem, ...], previous: str | None) -> None:
        if previous and previous in self._responses:
            self._continued[previous] = None
            self._continued.move_to_end(previous)
        body, output = to_json(response), tuple(map(InputItem.model_validate, response["output"]))
        stored = self._responses[response["id"]] = StoredResponse(body, history, output)
        self._items |= {item.id: item for item in output}
        self._charge(stored)
        while len(self._responses) > 1 and (
            len(self._responses) > self._most_responses or self._bytes > self._most_bytes
        ):
            # A long conversation's old turns give way before the last turn of another.
            has_spare = len(self._continued) > _CONTINUED_SHARE * self._most_responses
            self.remove(next(iter(self._continued if has_spare else self._responses)))

    def get(self, id: str) -> StoredResponse:
        if id not in self._responses:
            raise NotFound(f"Response with id {id!r} not found. {_GONE}")
        return self._responses[id]

    def remove(self, id: str) -> None:
        stored = self.get(id)
        del self._responses[id]
        self._continued.pop(id, None)
        self._refund(stored)
        for item in stored.output:
            del self._items[item.id]

    def _charge(self, stored: StoredResponse) -> None:
        self._bytes += stored.size
        for item in stored.history + stored.output:
            if (charge := self._charges.get(id(item))) is None:
                charge = self._charges[id(item)] = _Charge(len(to_json(item)) + _ITEM_BYTES)
                self._bytes += charge.size
            charge.holders += 1

    def _refund(self, stored: StoredResponse) -> None:
        self._bytes -= stored.size
        for item in stored.history + stored.output:
            self._charges[id(item)].holders -= 1
            if not self._charges[id(item)].holders:
                self._bytes -= self._charges.pop(id(item)).size

    def _resolve(self, item: InputItem, place: int) -> InputItem:
        if item.type != "item_reference":
            return item
        if item.id not in self._items:
            raise InvalidRequest(f"Item with id {item.id!r} not found. {_GONE}", f"input[{place}]")
        return self._items[item.id]
