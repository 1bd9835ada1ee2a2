"""What crosses the pipe between the server and a worker.

Both ends import this, so it uses the standard library alone. The server sends a `ModelSpec`, then
any number of `Job` (or for an encoder, `Encode`), `Tokenize`, `Cancel`, `Attach` and `Detach`, and
then `Close`. The worker sends `Opened`, any `Activity` of its load, then `Loaded`; it answers each
job with `Accepted` or `Refused`, and sends a `Step` for each step, and now and then a `MemoryUse`.
`Failed` is its last. One that is sent a `OneOff` answers it once and ends.
"""

# ruff: noqa: F403, F405
import pickle
import struct

from warmlm_engines.protocol.events import *
from warmlm_engines.protocol.jobs import *
from warmlm_engines.protocol.model import *
from warmlm_engines.protocol.one_offs import *
from warmlm_engines.waiting import Activity

ENGINE_GROUP = "warmlm.engines"
FRAME_HEADER = struct.Struct("<Q")
Command = (
    ModelSpec | ExpectGrammars | Job | Encode | Tokenize | Cancel | Attach | Detach | Close | OneOff
)
Event = (
    Opened
    | Activity
    | Loaded
    | Failed
    | Accepted
    | Refused
    | Step
    | MemoryUse
    | Attached
    | Device
    | Timings
    | Exported
)


# The names that these were released under.
Blend, Errand = LoraSet, OneOff


def frame(message: Command | Event) -> bytes:
    """A length, then a pickle. The pipe is private to a parent and its child."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return FRAME_HEADER.pack(len(body)) + body
