"""Who may ask, and what a browser may do with the answer."""

from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction

from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

Authorize = Callable[[Request], Awaitable[bool]]

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Stands before every route."""

    def __init__(self, authorize: Authorize) -> None:
        if not (iscoroutinefunction(authorize) or iscoroutinefunction(type(authorize).__call__)):
            raise TypeError(
                f"authorize must be an `async def check(request) -> bool`, not {authorize!r}"
            )
        self._authorize = authorize

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            await self._check_user(request)
            _check_origin(request)
        except HTTPException as refusal:
            response: Response = PlainTextResponse(
                str(refusal.detail), refusal.status_code, refusal.headers
            )
        else:
            response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    async def _check_user(self, request: Request) -> None:
        allowed = await self._authorize(request)
        if not allowed:
            raise HTTPException(403, "You are not allowed to use this dashboard.")
        if allowed is not True:  # A response that was meant as a refusal is truthy too.
            raise TypeError(f"authorize must return True or False, not a {type(allowed).__name__}")


def _check_origin(request: Request) -> None:
    """Refuse a forged action, with no secret to share among processes and no trust in `Host`.

    Another site's form cannot set a header. Its script can if the host application's CORS
    rules are lax, but then the browser says where the request comes from.
    """
    from_here = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if request.method not in ("GET", "HEAD") and not (
        from_here and "Aiopq-Action" in request.headers
    ):
        raise HTTPException(403, "An action must come from the dashboard's own pages.")
