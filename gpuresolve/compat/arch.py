"""Which device code runs on which GPU."""

from gpuresolve.model.build import Runtime
from gpuresolve.rules.hardware import GFX_GENERIC, SM
from gpuresolve.rules.loader import Rules


def split_sm(code: str) -> tuple[int, str]:
    """`90a` is (90, "a")."""
    digits = code.rstrip("af")
    return int(digits), code[len(digits) :]


def sass_runs(code: str, sm: int, toolkit: Runtime | None, rules: Rules) -> bool:
    """Whether machine code for `code`, built with `toolkit`, loads on a device."""
    built, suffix = split_sm(code)
    device, origin = rules[SM].get(str(sm)), rules[SM].get(str(built))
    if built == sm or (device and device.also == built):
        return True
    if suffix == "a" or built // 10 != sm // 10 or built > sm or (origin and origin.tegra):
        return False
    if device and device.tegra:
        return bool(device.shares_from and toolkit and toolkit.release >= device.shares_from.release)
    return True


def ptx_compiles(code: str, sm: int) -> bool:
    """Whether a new enough driver can compile PTX for `code` to a device."""
    built, suffix = split_sm(code)
    if suffix == "a":
        return built == sm
    return built <= sm and (not suffix or built // 10 == sm // 10)


def compiler_knows(toolkit: Runtime, sm: int, rules: Rules) -> bool:
    """Whether a CUDA release's compilers can produce code for a device. An unlisted device gets the benefit."""
    device = rules[SM].get(str(sm))
    if device is None:
        return True
    depth = len(toolkit.release)
    return any(
        rule.first.release[:depth] <= toolkit.release and (not rule.last or toolkit.release[:1] <= rule.last.release)
        for rule in (device, rules[SM].get(str(device.also), device))
    )


def gfx_runs(target_id: str, gfx: str, rules: Rules) -> bool:
    """Whether code for an AMD target ID loads on a device. There is no rule that newer runs older.

    xnack is a mode of the process and off unless asked for, so `xnack+` code alone does not count. sramecc is a
    setting that a tag does not carry, so either value does.
    """
    processor, *features = target_id.split(":")
    generic = rules[GFX_GENERIC].get(processor)
    return "xnack+" not in features and (processor == f"gfx{gfx}" or bool(generic and gfx in generic.members))
