"""Tiny wheels."""

import base64
import hashlib
import zipfile


def metadata(name, version, requires=(), requires_python=None, extras=(), summary=None, description=None):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    lines += [f"Summary: {summary}"] if summary else []
    lines += [f"Description: {description}"] if description else []
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), ""])


def make_wheel(folder, name, version, *, tag="py3-none-any", files=None, info=None, **fields):
    """Write a wheel and return its path. `files` maps paths to text or bytes; `info` adds to the dist-info."""
    module = name.replace("-", "_")
    dist_info = f"{module}-{version}.dist-info"
    contents = dict({f"{module}/__init__.py": f"__version__ = {version!r}\n"} if files is None else files)
    contents[f"{dist_info}/METADATA"] = metadata(name, version, **fields)
    purelib = str(tag.endswith("-any")).lower()
    contents[f"{dist_info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: {purelib}\nTag: {tag}\n"
    contents |= {f"{dist_info}/{path}": data for path, data in (info or {}).items()}
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
    record = "".join(f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in contents.items())
    contents[f"{dist_info}/RECORD"] = f"{record}{dist_info}/RECORD,,\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, data in contents.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return wheel


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
