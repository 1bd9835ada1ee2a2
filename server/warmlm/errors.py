"""The failures that are expected. Each message is written for the user."""


class WarmlmError(Exception):
    pass


class SettingsError(WarmlmError):
    pass


class SourceError(WarmlmError):
    """A model's files cannot be found, fetched or read."""


class UnsupportedModel(SourceError, SettingsError):
    """The files are sound, but what they hold cannot be served."""


class NotAModel(UnsupportedModel):
    """An adapter, or another companion of a model."""


class NotOffered(SourceError):
    """The hub has no such repository, or keeps it from us."""


class AdapterError(SourceError):
    """An adapter cannot be used."""


class WriteFailed(SourceError):
    """The disk is at fault, and not what was to be written."""


class InvalidRequest(WarmlmError):
    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ContextOverflow(InvalidRequest):
    def __init__(self, tokens: int, context: int, param: str, advice: str | None = None) -> None:
        # Agents look for the first sentence's wording to start compacting.
        super().__init__(
            f"This model's maximum context length is {context} tokens. However, your {param} "
            f"resulted in {tokens} tokens{advice or ', which leaves no room for a reply.'}",
            param,
        )
        self.tokens, self.context = tokens, context


class NotFound(WarmlmError):
    pass


class UnknownModel(WarmlmError):
    pass


class UnknownAdapter(UnknownModel):
    pass


class Unauthorized(WarmlmError):
    pass


class NotJson(WarmlmError):
    pass


class TooLarge(WarmlmError):
    pass


class Forbidden(WarmlmError):
    pass


class Conflict(WarmlmError):
    """The pool's present state does not allow a change to it."""


class QueueFull(WarmlmError):
    pass


class OutOfFiles(WarmlmError):
    def __init__(self) -> None:
        super().__init__(
            "The server has too many open files and connections. Close some, "
            "or raise `ulimit -Hn` and start it again."
        )


class ModelUnavailable(WarmlmError):
    """A model could not be loaded, or its worker died."""


class ModelRefused(ModelUnavailable):
    """It cannot load as it is, however often that is tried."""


class EngineToCome(ModelUnavailable):
    """Its library is installed when the model first loads."""

    def __init__(self, engine: str) -> None:
        super().__init__(f"the engine {engine} is not installed yet")
        self.engine = engine


class BackingOff(ModelUnavailable):
    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message)
        self.seconds = seconds


class Outdated(ModelUnavailable):
    """Files changed under a request. It can be tried again at once."""


class NoRoom(ModelUnavailable):
    """The memory budget cannot grant what was asked for."""
