"""Says where a plan's packages come from, in terms that another installer can follow."""

from urllib.parse import quote

from gpuresolve.commands.session import Session
from gpuresolve.model.plan import Package, Plan
from gpuresolve.util.redaction import redact


def own_indexes(plan: Plan, session: Session) -> dict[str, str]:
    """By package: an index that was asked for that package alone, as a vendor's is. Logins are left out."""
    settings, vendors = session.settings, session.indexes()
    shared = {redact(index).rstrip("/") for index in (settings.index_url or "", *settings.extra_index_url)}
    extra = {redact(index).rstrip("/") for index in settings.extra_index_url}
    indexes = {package.name: redact(package.index).rstrip("/") for package in plan.packages if package.index}
    return {
        name: index
        for name, index in indexes.items()
        if index not in shared or (index in extra and vendors.is_vendor_package(name))
    }


def direct_url(package: Package) -> str:
    """The URL of exactly this file, commit or folder."""
    source, options = package.direct, {}
    if source and source.kind == "git":
        revision = source.commit or source.revision
        url = f"git+{source.url}" + (f"@{revision}" if revision else "")
    elif package.file:
        url, options = package.file.url, {"sha256": package.file.sha256}
    else:
        assert source
        url = source.url
    options["subdirectory"] = source.subdirectory if source else None
    fragment = "&".join(f"{key}={quote(value)}" for key, value in options.items() if value)
    return one_word(redact(url)) + (f"#{fragment}" if fragment else "")


def one_word(address: str) -> str:
    """Escape whatever could end the word or the line in a requirements file, or name a variable there."""
    return quote(address, safe="%/:=&?~+!,;@[]")


def installable(plan: Plan) -> list[Package]:
    return [package for package in plan.packages if package.source == "index"]


def local_warnings(plan: Plan) -> list[str]:
    names = [package.name for package in plan.packages if package.source == "local"]
    advice = "other installers cannot use local libraries, so pass --local never"
    return [f"the export leaves out {', '.join(names)}: {advice}"] if names else []
