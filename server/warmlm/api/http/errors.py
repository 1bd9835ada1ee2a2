"""Each failure's status and body. Every route has OpenAI's shape, unless it translates that."""

import errno
import os
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from warmlm import errors

_INVALID = "invalid_request_error"
# A status, a type, a code and a param. The first class that fits applies.
_KINDS: dict[type[Exception], tuple[int, str, str | None, str | None]] = {
    errors.ContextOverflow: (400, _INVALID, "context_length_exceeded", None),
    errors.InvalidRequest: (400, _INVALID, None, None),
    errors.AdapterError: (400, _INVALID, "adapter_unusable", "adapter"),
    errors.ModelRefused: (400, _INVALID, "model_not_supported", "model"),
    errors.Unauthorized: (401, _INVALID, "invalid_api_key", None),
    errors.Forbidden: (403, "permission_error", None, None),
    errors.UnknownAdapter: (404, _INVALID, "adapter_not_found", "adapter"),
    errors.UnknownModel: (404, _INVALID, "model_not_found", "model"),
    errors.NotFound: (404, _INVALID, None, None),
    errors.Conflict: (409, _INVALID, None, None),
    errors.TooLarge: (413, _INVALID, "request_too_large", None),
    errors.NotJson: (415, _INVALID, "not_json", None),
    errors.QueueFull: (429, "rate_limit_error", "queue_full", None),
    errors.WriteFailed: (503, "server_error", "write_failed", None),
    errors.OutOfFiles: (503, "server_error", "too_many_open_files", None),
    HTTPException: (400, _INVALID, None, None),
    # nginx's status for it. Only the log sees this.
    ClientDisconnect: (499, _INVALID, "the client left", None),
    Exception: (503, "server_error", "model_unavailable", None),
}


def error_body(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the body. In a stream, the body alone is sent as an event."""
    error = errors.OutOfFiles() if lacks_files(error) else error
    status, kind, code, param = next(v for k, v in _KINDS.items() if isinstance(error, k))
    message = str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, errors.InvalidRequest):
        param = error.param
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def lacks_files(error: BaseException | None) -> bool:
    """Whether it comes of the limit on open files. A failed load keeps only its cause's words."""
    if isinstance(error, errors.ModelUnavailable) and os.strerror(errno.EMFILE) in str(error):
        return True
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return error is not None and lacks_files(error.__cause__)
