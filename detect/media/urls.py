"""Addresses, which often hold a password, and the photos behind them."""

import re

from detect.errors import InputError

NETWORK_TIMEOUT = 15.0

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LOGIN = re.compile(r"[^/?]*@|[^/?:\[]*:(?!\d+[/?]).*@")
_VALUE = re.compile(r"=[^&]*")
_BARE_PARAMETER = re.compile(r"([?&#])[^=&]+(?=&|$)")


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def is_http(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """The address as it may be shown or stored: no login, and no parameter's value, whatever its key.

    A password may itself hold `@`, `/`, `?` or `#`, and some cameras take their parameters in the path.
    """
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    may_have_login = re.match(r"[^/]*[:@]", rest)
    if _LOGIN.match(rest):
        rest = rest.partition("@")[2]
    rest = _VALUE.sub("=***", rest)
    if may_have_login:
        rest = rest.rpartition("@")[2]
    return scheme + separator + _BARE_PARAMETER.sub(r"\1***", rest)


def download(url: str, limit: int) -> bytes:
    """The body at an address, or its start if it is past `limit` bytes. No error repeats the address."""
    import requests

    try:
        response = requests.get(url, stream=True, timeout=NETWORK_TIMEOUT)
        if response.status_code == 401 and "digest" in response.headers.get("WWW-Authenticate", "").lower():
            response.close()
            login = requests.auth.HTTPDigestAuth(*requests.utils.get_auth_from_url(url))
            response = requests.get(url, stream=True, timeout=NETWORK_TIMEOUT, auth=login)
        with response:
            if not response.ok:
                raise InputError(f"the server answered with status {response.status_code}")
            if response.headers.get("Content-Type", "").startswith("multipart/"):
                raise InputError("this is a live stream, not a photo: add #stream to the address")
            body = bytearray()
            for chunk in response.iter_content(1 << 20):
                body += chunk
                if len(body) > limit:
                    break
            return bytes(body)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot download it: {_root_cause(error)}") from None


def _root_cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or type(error).__name__
