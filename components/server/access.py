"""Access control: the Host and Origin checks, authentication, and the security headers."""

import hmac
import ipaddress
import os
import socket
from datetime import timedelta
from functools import partial
from urllib.parse import urlencode, urlsplit

from flask import Flask, after_this_request, redirect, render_template_string, request
from werkzeug import Response

from dimlens.components.layout.storage import TOKEN_PATH
from dimlens.components.server.credentials import Credentials

HEALTH_PATH = "/healthz"
# Dash needs inline and evaluated scripts. The policy's purpose is to allow no other host.
_CONTENT_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors "
)
_NOTEBOOK_ORIGINS = "http://localhost:* http://127.0.0.1:*"
_SECRET_PARAMETERS = ("token", "code")
# The maximum that browsers accept. Each page load renews it.
_COOKIE_LIFETIME = timedelta(days=400)
_FRAME_COOKIE_SUFFIX = "-frame"
_TOKEN_REQUIRED = "This request has no valid token. Open the link that dimlens printed when it started."
_SIGN_IN_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>Sign in to dimlens</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 36em; margin: 10vh auto; padding: 0 1em">
<h1>Sign in to dimlens</h1>
{% if is_token_rejected %}<p role="alert"><b>That token is not valid for this server.</b></p>{% endif %}
<p>This server needs a token, so that other accounts cannot read its data. Each browser signs in once.</p>
<ul>
<li>From a terminal: open the link that dimlens printed when it started.</li>
<li>From a notebook: run the cell with <code>dimlens.show</code> again.
{% if not is_framed %}To sign in outside the notebook, omit <code>inline=True</code>.{% endif %}</li>
<li>Or enter the token: the value of <code>DIMLENS_TOKEN</code> if that is set, otherwise the content of
<code>{{ token_path }}</code> in the workspace.</li>
</ul>
<form>
{% for name, value in parameters %}<input type="hidden" name="{{ name }}" value="{{ value }}">{% endfor %}
<label>Token <input type="password" name="token" required></label> <button>Sign in</button>
</form>
<p>If someone else started this server, run <code>dimlens</code> to start your own.</p>
</html>
"""


def register_access_control(server: Flask, credentials: Credentials) -> None:
    """Install the checks. Call before anything else adds a before_request, so that a refused request does no work."""

    @server.before_request
    def check_request() -> Response | None:
        if request.path == HEALTH_PATH:
            return None
        if not _is_allowed_host(request.host):
            return _build_refusal(
                400, "dimlens does not answer to this host name. To allow it, list it in DIMLENS_HOSTS."
            )
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != request.host:
            return _build_refusal(403, "dimlens does not answer requests from other sites.")
        return _authenticate_request(credentials)

    @server.after_request
    def add_security_headers(response: Response) -> Response:
        ancestors = _NOTEBOOK_ORIGINS if _is_framing_allowed(credentials) else "'none'"
        response.headers["Content-Security-Policy"] = _CONTENT_POLICY + ancestors
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "same-origin"
        # A page on another port is same-site, so its <img> and <script> requests carry the cookie.
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        return response


def _is_allowed_host(host_and_port: str) -> bool:
    """Return False for an unknown DNS name, which is what a DNS rebinding page sends."""
    try:
        name = urlsplit(f"//{host_and_port}").hostname or ""
    except ValueError:
        return False
    configured_names = os.environ.get("DIMLENS_HOSTS", "").lower().replace(",", " ").split()
    return name in ("localhost", socket.gethostname().lower(), *configured_names) or _is_ip_address(name)


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_framed() -> bool:
    return request.headers.get("Sec-Fetch-Dest") == "iframe"


def _is_framing_allowed(credentials: Credentials) -> bool:
    """Return True for the URL of `show(inline=True)`, and for a navigation that starts inside its frame."""
    is_internal_navigation = _is_framed() and request.headers.get("Sec-Fetch-Site") == "same-origin"
    return is_internal_navigation or _matches_secret(request.args.get("frame"), credentials.frame_key)


def _authenticate_request(credentials: Credentials) -> Response | None:
    """Return None to serve the request, a redirect that removes the secrets from a browser's URL, or a refusal."""
    # Browsers send Sec-Fetch-Mode only to HTTPS and loopback hosts, but always name HTML in a navigation.
    is_navigation = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
    # Redeemed first, so that a browser that is already signed in also invalidates the code.
    has_valid_code = credentials.redeem_code(request.args.get("code", ""))
    has_valid_url = has_valid_code or _matches_secret(request.args.get("token"), credentials.token)
    has_valid_header = _matches_secret(request.headers.get("Authorization"), f"Bearer {credentials.token}")
    if not (has_valid_url or has_valid_header or _has_valid_cookie(credentials)):
        return _render_sign_in_page() if is_navigation else _build_refusal(403, _TOKEN_REQUIRED)
    if has_valid_url or is_navigation:
        after_this_request(partial(_set_cookies, credentials))
    # A script may have no cookie jar, so it is served without a redirect.
    if is_navigation and any(name in request.args for name in _SECRET_PARAMETERS):
        query = urlencode(_get_public_parameters())
        return redirect("/" + request.path.lstrip("/\\") + (f"?{query}" if query else ""))
    return None


def _has_valid_cookie(credentials: Credentials) -> bool:
    names = (credentials.cookie_name, credentials.cookie_name + _FRAME_COOKIE_SUFFIX)
    values = [value for name in names for value in request.cookies.getlist(name)]
    return any(_matches_secret(value, credentials.cookie_value) for value in values)


def _set_cookies(credentials: Credentials, response: Response) -> Response:
    set_cookie = partial(response.set_cookie, value=credentials.cookie_value, max_age=_COOKIE_LIFETIME, httponly=True)
    set_cookie(credentials.cookie_name, samesite="Lax")
    if _is_framed():
        # A frame of 127.0.0.1 in a page of localhost is cross-site and gets no Lax cookie. A partitioned cookie is
        # sent only under the top-level site that received it. It must be Secure, which loopback HTTP satisfies.
        set_cookie(credentials.cookie_name + _FRAME_COOKIE_SUFFIX, samesite="None", secure=True, partitioned=True)
    return response


def _get_public_parameters() -> list[tuple[str, str]]:
    return [(name, value) for name, value in request.args.items(multi=True) if name not in _SECRET_PARAMETERS]


def _render_sign_in_page() -> Response:
    page = render_template_string(
        _SIGN_IN_PAGE,
        parameters=_get_public_parameters(),
        token_path=TOKEN_PATH,
        is_token_rejected="token" in request.args,
        is_framed=_is_framed(),
    )
    return Response(page, 403, mimetype="text/html")


def _matches_secret(value: str | None, secret: str) -> bool:
    return value is not None and hmac.compare_digest(value.encode(), secret.encode())


def _build_refusal(status: int, message: str) -> Response:
    return Response(message, status, mimetype="text/plain")
