"""An API error, which is sent as JSON."""

from aiohttp import web


class ApiError(Exception):
    def __init__(self, status: int, cause: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self._status = status
        self._headers = headers

    def to_response(self) -> web.Response:
        return web.json_response({"error": str(self)}, status=self._status, headers=self._headers)
