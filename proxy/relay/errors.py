"""The proxy's own errors, in OpenAI's shape so that SDKs show them well."""

from aiohttp import web

from proxy.watch.timeline import Ending


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def ending(self) -> Ending:
        """For a request that this ended before any reply."""
        return Ending.UNREACHED if self.status in (502, 504) else Ending.REJECTED

    def response(self) -> web.Response:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": f"firstword: {self}", "type": kind, "code": self.code}
        response = web.json_response({"error": error}, status=self.status)
        if self.status in (408, 413, 503):  # frees the socket, and lets a retry reach another replica
            response.force_close()
        return response


def shutting_down() -> Refusal:
    return Refusal(503, "shutting_down", "the proxy is shutting down; try again")


def out_of_descriptors() -> Refusal:
    return Refusal(503, "out_of_descriptors", "the proxy is out of file descriptors; raise ulimit -n")
