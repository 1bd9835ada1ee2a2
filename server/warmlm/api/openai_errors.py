"""Failures in OpenAI's shape."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from warmlm.errors import (
    AdapterError,
    Conflict,
    ContextOverflow,
    Forbidden,
    InvalidRequest,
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
        case QueueFull():
            status, kind, code = 429, "rate_limit_error", "queue_full"
        case HTTPException():
            status, message = error.status_code, error.detail
        case ClientDisconnect():
            status, message = 400, "The client left."
        case _:
            status, kind, code = 503, "server_error", "model_unavailable"
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


async def error_response(request: Request, error: Exception) -> Response:
    status, body = error_body(error)
    headers = {"Retry-After": "1"} if isinstance(error, QueueFull) else None
    if isinstance(error, HTTPException):
        body["error"]["message"] += f": {request.method} {request.url.path}"
        return JSONResponse(body, status, error.headers)
    return JSONResponse(body, status, headers)
