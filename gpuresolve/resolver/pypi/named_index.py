"""Notes, causes and suggestions for a user who named a vendor's folder, such as `--index-url .../whl/cu121`."""

from collections.abc import Iterable, Iterator

from gpuresolve.resolver.pypi.catalog import Catalog
from gpuresolve.resolver.pypi.model import Candidate
from gpuresolve.resolver.refusal import Suggestion
from gpuresolve.util.errors import Cause
from gpuresolve.util.redaction import without_credentials
from gpuresolve.util.wording import listed


def fixed_build_causes(names: Iterable[str | None], catalog: Catalog) -> tuple[Cause, ...]:
    """Why no other builds of these refused packages were considered."""
    refused = [name for name in dict.fromkeys(names) if name]
    for name in refused:
        if index := catalog.indexes.sole_index(name):
            why = "is pinned to" if name in catalog.settings.package_index else "was found first on"
            message = f"{name} {why} the index {without_credentials(index)}, so no other was asked."
            return (Cause("fixed-by-index", message, name),)
    fixed = [name for name in refused if catalog.indexes.fixed_by(name)]
    if not fixed:
        return ()
    message = f"--index-url {catalog.indexes.fixed_by(fixed[0])} allows only its own builds of {listed(fixed)}."
    return (Cause("fixed-by-index", message, fixed[0]),)


def without_the_index(catalog: Catalog) -> Iterator[Suggestion]:
    """Suggest ignoring the named index. That is possible for a flag or a file's option, but not for a setting."""
    request = catalog.request
    given = request.settings and request.settings.index_url
    by_flag = given and given == catalog.settings.index_url
    if by_flag and not (catalog.settings.package_index or catalog.settings.index_strategy):
        configured = {"index_url": catalog.configured().index_url}
        yield Suggestion("leave --index-url out", request.inputs, configured)
    elif request.inputs.files or request.inputs.editables:
        yield Suggestion("choose builds for this target", request.inputs, {"retarget": True})


def fixed_build_notes(chosen: Iterable[Candidate], catalog: Catalog) -> Iterator[str]:
    indexes = catalog.indexes
    sources = {candidate.name: candidate.file.index_url for candidate in chosen if candidate.file and candidate.build}
    if fixed := [name for name, index in sources.items() if index and index == indexes.fixed_by(name)]:
        yield f"--index-url names {sources[fixed[0]]}, so no other builds of {listed(fixed)} were considered"


def unused_folder_warnings(chosen: Iterable[Candidate], catalog: Catalog) -> Iterator[str]:
    """Warn of a framework that is built for another runtime than an extra index. As in pip, that only adds files."""
    folders = catalog.indexes.named_folders
    for candidate in chosen if folders else ():
        library, runtime = catalog.library(candidate.name), candidate.runtime
        is_framework = library and library.is_framework and catalog.indexes.is_vendor_package(candidate.name)
        if is_framework and runtime and not any(map(runtime.agrees, folders.values())):
            built = f"{candidate} is built for {runtime.title}"
            yield f"{built}, and does not come from {listed(list(folders))}; only --index-url insists on a folder"
