"""A failure as a response, in the shape of the API that was called."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from warmlm.api import anthropic, ollama
from warmlm.api.anthropic import errors as anthropic_errors
from warmlm.api.http import errors as openai_errors
from warmlm.api.http.access_log import record_of
from warmlm.api.http.paths import meant_path
from warmlm.api.ollama import errors as ollama_errors
from warmlm.errors import BackingOff, NoRoom, OutOfFiles, QueueFull


async def refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, OSError) and not openai_errors.lacks_files(error):
        raise error
    path = request.scope["path"]
    record_of(request).fail(error)
    headers = None
    if isinstance(error, HTTPException):
        headers, message = error.headers, f"{error.detail}: {request.method} {path}"
        if error.status_code == 404 and (meant := meant_path(request)):
            path = meant
            message += f". Did you mean {meant}? Check the end of the client's base URL."
        error = HTTPException(error.status_code, message)
    elif isinstance(error, OutOfFiles):
        headers = {"Retry-After": "1", "Connection": "close"}
    elif isinstance(error, BackingOff | QueueFull):
        headers = {"Retry-After": str(error.seconds if isinstance(error, BackingOff) else 1)}
    elif isinstance(error, NoRoom):
        # OpenAI's and Anthropic's SDKs would retry a 503.
        headers = {"X-Should-Retry": "false"}
    shapes = {anthropic.PREFIX: anthropic_errors, f"{ollama.PREFIX}/": ollama_errors}
    errors = next((shapes[prefix] for prefix in shapes if path.startswith(prefix)), openai_errors)
    status, body = errors.error_body(error)
    return JSONResponse(body, status, headers)
