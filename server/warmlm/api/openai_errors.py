"""Failures in OpenAI's shape."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from warmlm.errors import (
    AdapterError,
    Conflict,
    ContextOverflow,
    Forbidden,
    InvalidRequest,
    NotFound,
    QueueFull,
    UnknownAdapter,
    UnknownModel,
)


def error_body(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the body. In a stream, the body alone is sent as an event."""
    message, kind = str(error), "invalid_request_error"
    param = code = None
    match error:
        case ContextOverflow():
            status, param, code = 400, error.param, "context_length_exceeded"
        case InvalidRequest():
            status, param = 400, error.param
        case AdapterError():
            status, param, code = 400, "adapter", "adapter_unusable"
        case Forbidden():
            status, kind = 403, "permission_error"
        case Conflict():
            status = 409
        case UnknownAdapter():
            status, param, code = 404, "adapter", "adapter_not_found"
        case UnknownModel():
            status, param, code = 404, "model", "model_not_found"
        case NotFound():
            status = 404
        case QueueFull():
            status, kind, code = 429, "rate_limit_error", "queue_full"
        case HTTPException():
            status, message = error.status_code, error.detail
        case ClientDisconnect():
            status, message = 400, "The client left."
        case _:
            status, kind, code = 503, "server_error", "model_unavailable"
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}
