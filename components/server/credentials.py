"""The server's secrets: the access token, the values derived from it, and single-use sign-in codes."""

import hmac
import re
import secrets
import time

CODE_LIFETIME_SECONDS = 300
_SECRET_BYTES = 24
_SECRET_PATTERN = re.compile(rb"[0-9a-f]{%d}" % (2 * _SECRET_BYTES))
_KEY_LENGTH = 32
_COOKIE_ID_LENGTH = 8


class Credentials:
    """The secrets of one server. `fixed_token` replaces `workspace_token` as the access token."""

    def __init__(self, workspace_token: str, fixed_token: str | None = None) -> None:
        self.token = fixed_token or workspace_token
        # Browsers share cookies among the ports of a host. So the name is specific to the token, which keeps other
        # workspaces signed in, and the value does not disclose the token.
        self.cookie_name = f"dimlens-{_derive_key(self.token, 'cookie name')[:_COOKIE_ID_LENGTH]}"
        self.cookie_value = _derive_key(self.token, "cookie value")
        # Permits framing and grants no access. Notebooks save it, so it must not allow guessing a weak `fixed_token`.
        self.frame_key = _derive_key(workspace_token, "frame")
        self._code_deadlines: dict[str, float] = {}

    def issue_code(self) -> str:
        """Return a sign-in code that this process accepts once, within `CODE_LIFETIME_SECONDS`."""
        code = generate_secret()
        self._code_deadlines[code] = time.time() + CODE_LIFETIME_SECONDS
        return code

    def is_code_valid(self, code: str) -> bool:
        """Return whether `code` was issued and is neither redeemed nor expired."""
        return time.time() < self._code_deadlines.get(code, 0)

    def redeem_code(self, code: str) -> bool:
        """Invalidate `code`, and return whether it was valid."""
        return time.time() < self._code_deadlines.pop(code, 0)


def generate_secret() -> str:
    return secrets.token_hex(_SECRET_BYTES)


def is_well_formed_secret(content: bytes) -> bool:
    """Return whether `content` has the length and alphabet of a result of `generate_secret`."""
    return _SECRET_PATTERN.fullmatch(content) is not None


def _derive_key(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()[:_KEY_LENGTH]
