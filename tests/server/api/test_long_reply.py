import asyncio
import json

import pytest

from warmlm.api.wire.long_reply import ending_in_list


@pytest.mark.parametrize("items", [[], [1], [{"a": [0.5]}, "]}"]])
def test_a_short_reply_is_whole(items):
    assert json.loads(ending_in_list({"n": 1}, "data", items).body) == {"n": 1, "data": items}


def test_other_work_gets_turns_while_a_long_reply_is_written():
    made, between_turns = [], set()

    def rows():
        for n in range(400):
            made.append(row := [n / 7] * 384)
            yield row

    async def other_work():
        while True:
            between_turns.add(len(made))
            await asyncio.sleep(0)

    async def written():
        other = asyncio.create_task(other_work())
        pieces = [piece async for piece in ending_in_list({}, "data", rows()).body_iterator]
        other.cancel()
        return b"".join(pieces)

    assert json.loads(asyncio.run(written())) == {"data": made}
    assert len(made) == 400 and len(between_turns) > 5
