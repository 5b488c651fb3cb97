"""Addresses of streams, which often hold a password."""

import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LOGIN = re.compile(r"[^/]*@|[^/:\[]*:(?!\d+/).*@")
_SECRET_PARAMETER = re.compile(
    r"((?:pass|pwd?|token|key|secret|auth|sig|credential)[\w-]*=)[^&]*", re.IGNORECASE
)


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def without_secrets(url: str) -> str:
    """The address as it may be shown or stored. A password may itself hold `@`, `/` or `#`."""
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    if _LOGIN.match(rest):
        rest = rest.partition("@")[2]
    return scheme + separator + _SECRET_PARAMETER.sub(r"\1***", rest).rpartition("@")[2]
