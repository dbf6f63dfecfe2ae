"""The notes and warnings of a plan that both back ends give."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuresolve.compat.policy import Decision
from gpuresolve.model.build import CPU, Build
from gpuresolve.model.plan import Package
from gpuresolve.model.request import Request
from gpuresolve.resolver.explanation import Blocker
from gpuresolve.resolver.ranking import all_native
from gpuresolve.resolver.wording import Requirer
from gpuresolve.rules.libraries import Library
from gpuresolve.rules.loader import Rules
from gpuresolve.util.reporter import size
from gpuresolve.util.wording import listed


def fit_warnings(
    subject: str, build: Build | None, decision: Decision, request: Request, rules: Rules
) -> Iterator[str]:
    """The incompatibilities that the policy waived, and code that the driver has to compile."""
    yield from decision.warnings(subject)
    runs_on_gpu = not any(reason.is_about_gpu for reason in decision.incompatibilities)
    if runs_on_gpu and not all_native([build], request, rules):
        yield f"{subject} has only PTX for this GPU, which the driver compiles at the first launch"


def inference_note(subject: str, measured: object) -> str:
    return f"{subject} was never measured; its GPU support is inferred from {measured}"


def held_back_note(name: str, version: object, newest: object, cause: Requirer | Blocker) -> str:
    """Names the other package that keeps one from the newest release that would run on the targets."""
    held = f"{name} is held back at {version} by"
    if isinstance(cause, Requirer):
        return f"{held} {cause.who}, which needs {cause.requirement}"
    holder = f"{cause.name} {cause.planned}" if cause.planned else cause.name
    return f"{held} {holder}: {newest} needs {cause.requirement}{', which the target cannot run' * cause.cannot_run}"


def gpu_build_on_cpu_warnings(
    packages: Sequence[Package], library_of: Callable[[str], Library | None], title_of: Callable[[str], str]
) -> Iterator[str]:
    """For a plan that was to hold CPU builds, and downloads GPU builds all the same."""
    downloads = (package for package in packages if package.file and not package.kept)
    for_gpu = [package for package in downloads if package.runtime not in (None, CPU)]
    libraries = [(package, library) for package in for_gpu if (library := library_of(package.name))]
    unable = [package for package, library in libraries if package.requested and not library.runs_on_cpu]
    able = [package for package, library in libraries if library.runs_on_cpu and library.is_framework]
    # XGBoost brings NCCL, and is what the user should hear about.
    able = able or [package for package in packages if package.gpu_is_optional]
    if for_gpu:
        named = unable or able or [max(for_gpu, key=lambda package: package.requested)]
        subject = listed(list(dict.fromkeys(title_of(package.name) for package in named)))
        runs = "runs on the CPU too" if able and not unable else "needs a GPU to do its work"
        cost = sum(package.file.size or 0 for package in for_gpu if package.file)
        costs = f"; the GPU packages are a download of {size(cost)}" if cost else ""
        yield f"no source has a CPU build of {subject}, so this is the CUDA build, which {runs}{costs}"


def savings_notes(titles: Iterable[str], sizes: Sequence[int]) -> Iterator[str]:
    """`sizes` are those of the downloads that the local libraries replace, with 0 where one is not known."""
    saved = f", which saves a download of {'about' if all(sizes) else 'at least'} {size(sum(sizes))}"
    if sizes:
        yield f"using the local {listed(list(dict.fromkeys(titles)))}{saved if any(sizes) else ''}"
