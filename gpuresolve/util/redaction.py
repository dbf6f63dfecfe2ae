"""Takes credentials out of text. Whatever is shown, or stored for others to read, passes through `redact`."""

import re
from collections.abc import Mapping
from typing import Any

_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
# Each pattern keeps its first group. A user name alone is a secret only on the web: `ssh://git@` stays.
_LOGINS = (
    re.compile(r"(https?:/+)[^/?#\s]{0,4096}@(?![^/\s]{0,4096}@)", re.IGNORECASE),
    re.compile(r"(://)[^/\s:]{0,256}:[^/\s]{0,4096}@"),
    # A password with a slash in it, which is told from a port by not being a number.
    re.compile(r"(://|https?:/)[^/\s:@\[]{1,256}:(?!\d*(?:[/?#]|$))\S{1,4096}@"),
    # The scheme is missing, as a proxy's often is, or mistyped. `image:tag@sha256:` is no login.
    re.compile(r"""(^|[\s'"=]|[:/]/)(?!file:)[\w.%+-]{1,256}:[^/\s]{1,4096}@(?!sha\d+:)(?=[\w\[])"""),
)
# conda puts a token straight after the host. Further along, `/t/` may be a folder of projects that begin with t.
_PATH_TOKEN = re.compile(
    r"(https?:/+[^/\s]{1,256}(?:(?=/t/)|(?:/[^/\s]{1,256}){1,4}?(?=/t/(?=[\w-]*\d)[\w-]{32})))/t/[\w.-]+(?=/)"
)
_QUERY = re.compile(r"""(?<=[^\s?])\?(?=[\w.%-]{1,256}=)([^\s#'"<>]*[^\s#'"<>:,;.)])""")
_SECRET_PARAMETER = re.compile(
    r"[^=]*(?:token|secret|passw(?:or)?d|signature|credential|key|keyid|auth|authorization|jwt)=|(?:sig|pwd|pass|code)=",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """`text` without the logins, channel tokens and secret query parameters of the addresses in it."""
    for login in _LOGINS if "@" in text else ():
        text = login.sub(r"\1", text)
    if "/t/" in text:
        text = _PATH_TOKEN.sub(r"\1", text)
    return _QUERY.sub(_public_query, text) if "?" in text else text


def redact_all(value: Any) -> Any:
    """The same for every string in a JSON or TOML document."""
    if isinstance(value, Mapping):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def without_credentials(url: str) -> str:
    """One address without its user name and password. It keeps any token, so it can be fetched but not shown."""
    return _USERINFO.sub("", url, count=1) if "://" in url else re.sub(r"^[^/:@\s]*:[^/\s]*@", "", url)


def has_token(url: str) -> bool:
    """Whether an address holds a secret other than a login, which netrc therefore cannot supply."""
    return redact(url) != without_credentials(url)


def _public_query(query: re.Match[str]) -> str:
    public = [parameter for parameter in query[1].split("&") if not _SECRET_PARAMETER.match(parameter)]
    return f"?{'&'.join(public)}" if public else ""
