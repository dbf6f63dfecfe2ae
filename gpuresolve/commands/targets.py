"""Groups and splits the targets of a command that plans for several machines."""

from collections.abc import Callable, Iterable

from gpuresolve.commands.session import Session
from gpuresolve.host.targets import names_a_target
from gpuresolve.model.plan import Plan
from gpuresolve.model.platform import platform_kind
from gpuresolve.model.settings import Settings
from gpuresolve.model.target import Target, gpus_in
from gpuresolve.model.vendors import arch_kind
from gpuresolve.rules.products import identify
from gpuresolve.util.errors import BadInput, Cause

#: The settings that describe a machine.
TARGET_SETTINGS = ("target", "gpu", "driver", "glibc", "python")


def for_targets(session: Session, targets: Iterable[Target | str]) -> Session:
    """The session with exactly these targets, which no flag such as `--gpu` amends."""
    return session.amended(target=tuple(map(str, targets)), gpu=(), driver=None, glibc=None, python=None)


def for_each_gpu(session: Session) -> list[Session]:
    """A session for each GPU, if `--gpu` names several kinds of node. `--driver` is only for NVIDIA's."""
    names, driver = [name for value in session.settings.gpu for name in value.split(",")], session.settings.driver
    kinds = {name: arch_kind(identify(name, session.rules).arch) for name in names if len(names) > 1}
    return [session.amended(gpu=(name,), driver=driver if kind == "cuda" else None) for name, kind in kinds.items()]


def without_python(tag: str) -> str:
    return "-".join(field for field in tag.split("-") if not field.startswith("python+"))


def by_platform(targets: Iterable[Target]) -> list[list[Target]]:
    """Groups that share a system, a CPU, a kind of libc and a Python."""
    kinds: dict[str, list[Target]] = {}
    for target in dict.fromkeys(targets):
        kinds.setdefault(platform_kind(target), []).append(target)
    return list(kinds.values())


def merged(plans: Iterable[Plan], join: Callable[[Plan, Plan], Plan | None]) -> list[Plan]:
    """Merge each plan into the first earlier one for which `join` gives a plan that serves both."""
    result: list[Plan] = []
    for plan in plans:
        for position, earlier in enumerate(result):
            if len(by_platform((*earlier.targets, *plan.targets))) == 1 and (joint := join(earlier, plan)):
                result[position] = joint
                break
        else:
            result.append(plan)
    return result


def require_target(plan: Plan, settings: Settings) -> None:
    """Refuse to take this machine for the target if it has no GPU, which says nothing about the real ones."""
    chosen = settings.runtime or names_a_target(settings)
    if plan.runtime and not chosen and not gpus_in(plan.targets):
        ways = "Name them with --target (see `gpuresolve detect --save`) or --gpu, or pass --cpu for CPU builds."
        raise BadInput("no GPU in sight: which GPUs is this for?", [Cause("no-target", ways)])
