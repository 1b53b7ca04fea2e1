"""A request for the page, before any work is done for it: who may read it, and what they ask for."""

import hmac
from base64 import b64decode
from collections.abc import Sequence
from hashlib import sha256
from urllib.parse import quote

from aiohttp import web

from proxy.app.hosts import check_host, is_loopback
from proxy.config.units import Address

_ZONE_COOKIE = "firstword_zone"
# Plain, since the process that draws pages is the one that is away.
_BUSY = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="refresh" content="10">
<title>Not ready - firstword</title>
<main style="font: 16px/1.5 system-ui, sans-serif; max-width: 36em; margin: 4em auto; padding: 0 1em">
<h1>This page is not ready</h1>
<p>The recorder, which draws it, is busy or restarting. Calls are not affected.</p>
<p>It will be tried again in ten seconds. If this goes on, choose a shorter range of time.</p>
<p><small>503 recorder_unavailable</small></p>
</main>
</html>
"""


def target_of(request: web.BaseRequest) -> str:
    """Its path and query, with the reader's time zone. That comes in a cookie, so that a link need not hold it."""
    if not (zone := request.cookies.get(_ZONE_COOKIE)):
        return request.raw_path
    separator = "&" if "?" in request.raw_path else "?"
    return f"{request.raw_path}{separator}reader_zone={quote(zone[:64], safe='', errors='replace')}"


def busy_page() -> web.Response:
    headers = {"Retry-After": "10", "Cache-Control": "no-store"}
    return web.Response(status=503, headers=headers, text=_BUSY, content_type="text/html")


def turn_away(
    request: web.BaseRequest, listening: Address, allowed_hosts: Sequence[str], password: str | None
) -> web.Response | None:
    """None if it may. A wrong host name raises a Refusal, before any browser is asked for the password."""
    if is_loopback(listening.host):
        check_host(request.headers.get("host", ""), allowed_hosts)
    if password is None or _has_password(request.headers.get("authorization", ""), password):
        return None
    challenge = {"WWW-Authenticate": 'Basic realm="firstword", charset="UTF-8"'}
    return web.Response(status=401, headers=challenge, text="This page needs its password. Any user name will do.\n")


def _has_password(header: str, password: str) -> bool:
    scheme, _, credentials = header.partition(" ")
    try:
        given = b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return False
    # Hashed, so that not even its length shows in the time taken.
    return hmac.compare_digest(sha256(given).digest(), sha256(password.encode()).digest())
