"""Pins a base image to a digest, through the OCI distribution API."""

import hashlib
import json
import re
from urllib.parse import urlencode

from gpuresolve.commands.session import Session
from gpuresolve.fetch.http.client import Network, Reply
from gpuresolve.util.errors import Fault, GpuresolveError
from gpuresolve.util.redaction import redact

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MANIFEST_LIMIT = 4 << 20
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1):\d+")


def pinned(name: str, earlier: str, registry: str | None, session: Session) -> str:
    """The name with a digest. The `earlier` pin of the same name stays until `--upgrade`, as locked versions do."""
    if "@" in name:
        return name
    kept = earlier if earlier.startswith(f"{name}@") else None
    if kept and not session.settings.upgrade:
        return kept
    try:
        return f"{name}@{_look_up(name, registry, session.network)}"
    except GpuresolveError as error:
        outcome = "its earlier digest stays" if kept else f"it is not pinned; --base-image {name}@sha256:... pins it"
        session.reporter.warn(f"cannot look up the digest of {name} ({error}), so {outcome}")
        return kept or name


def split_tag(name: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*):([^:/]+)", name)
    return (match[1], match[2]) if match else (name, "latest")


def _look_up(name: str, registry: str | None, network: Network) -> str:
    repository, tag = split_tag(name)
    host, slash, path = repository.partition("/")
    if name.endswith(".sif") or (slash and host == "localhost"):
        raise Fault("it is a local image")
    if slash and ("." in host or ":" in host):
        registry, repository = registry or host, path
    elif registry is None:
        raise Fault("its name has no registry, and --registry names none")
    elif not slash:
        repository = f"library/{repository}"
    if "://" not in registry:
        registry = f"{'http' if _LOOPBACK.fullmatch(registry) else 'https'}://{registry}"
    url = f"{registry.rstrip('/')}/v2/{repository}/manifests/{tag}"
    headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
    reply = network.get(url, headers=headers, limit=_MANIFEST_LIMIT, patient=False)
    if reply.status == 401 and (token := _token(reply, network)):
        headers["Authorization"] = f"Bearer {token}"
        reply = network.get(url, headers=headers, limit=_MANIFEST_LIMIT, patient=False)
    if _json_object(reply).get("schemaVersion") != 2:
        raise Fault(f"{redact(url)} did not answer with an image's manifest")
    return f"sha256:{hashlib.sha256(reply.body).hexdigest()}"


def _token(challenge: Reply, network: Network) -> str | None:
    """Most registries want a token even for a public image, and say where to get it."""
    scheme, _, parameters = challenge.headers.get("WWW-Authenticate", "").partition(" ")
    fields = dict(re.findall(r'(\w+)="([^"]*)"', parameters))
    realm = fields.get("realm", "")
    if scheme.lower() != "bearer" or not realm.startswith(("https://", challenge.url.partition("//")[0])):
        return None
    query = urlencode({key: fields[key] for key in ("service", "scope") if key in fields})
    answer = _json_object(network.get(f"{realm}{'&' if '?' in realm else '?'}{query}", limit=1 << 20, patient=False))
    token = answer.get("token") or answer.get("access_token")
    return token if isinstance(token, str) and re.fullmatch(r"[!-~]+", token) else None


def _json_object(reply: Reply) -> dict[str, object]:
    if reply.status != 200:
        raise Fault(f"{redact(reply.url)} answered {reply.status}")
    try:
        document = json.loads(reply.body)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}
