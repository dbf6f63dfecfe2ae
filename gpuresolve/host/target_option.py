"""Reads a value of `--target`: a tag, a file, or the name of a saved or published target."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from gpuresolve.host.nvidia_smi import parse_smi_output, products_in_smi_output
from gpuresolve.host.saved_targets import TargetDescription, read_saved, saved_targets
from gpuresolve.model.settings import Settings
from gpuresolve.rules.drivers import ceiling_of
from gpuresolve.rules.hardware import driver_for
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.products import Product
from gpuresolve.rules.tags import EXAMPLE, Fields, arch_fields, looks_like_tag, parse_fields
from gpuresolve.util.errors import BadInput
from gpuresolve.util.files import read_text
from gpuresolve.util.reporter import Reporter
from gpuresolve.util.schema import did_you_mean


def read_target_option(text: str, settings: Settings, rules: Rules, reporter: Reporter) -> TargetDescription:
    if not _is_file(text) and text in settings.targets:
        name, text = text, settings.targets[text]
        if not (_is_file(text) or looks_like_tag(text)):
            raise BadInput(f"the configured target {name!r} is {text!r}, which is neither a tag nor a file")
    if _is_file(text):
        return _from_file(Path(os.path.expanduser(text)), settings, rules, reporter)
    if looks_like_tag(text) and os.sep not in text:
        return TargetDescription(parse_fields(text))
    saved = saved_targets()
    if text in saved:
        return _from_file(saved[text], settings, rules, reporter)
    names = sorted({*saved, *settings.targets})
    hint = did_you_mean(text[:80], names) or (f"; the names are {', '.join(names)}" if names else "")
    advice = hint or f"; a tag reads {EXAMPLE} or any part of that, and --gpu takes a product's name"
    raise BadInput(f"--target {text!r:.200} is not a tag, a file or a saved target{advice}")


def product_fields(products: Sequence[Product]) -> Fields:
    """The GPU fields for some products, and the processor if they all come with one."""
    cpus = {product.cpu for product in products}
    cpu = cpus.pop() if len(cpus) == 1 else None
    return arch_fields(product.arch for product in products) | ({"cpu": cpu} if cpu else {})


def _is_file(text: str) -> bool:
    """Pipes count, for `--target <(ssh node nvidia-smi)`."""
    path = os.path.expanduser(text)
    return os.path.exists(path) and not os.path.isdir(path)


def _from_file(file: Path, settings: Settings, rules: Rules, reporter: Reporter) -> TargetDescription:
    text = re.sub(r"(?m)^```.*$", "", read_text(file)).strip()
    if text.startswith("{"):
        return read_saved(text, file)
    if len(text.split()) == 1 and looks_like_tag(text):
        return TargetDescription(parse_fields(text))
    pasted = parse_smi_output(text, file)
    fields = _without_forward_compatibility(pasted.fields, file, rules, reporter)
    if settings.gpu:
        return TargetDescription(fields)
    return TargetDescription(product_fields(products_in_smi_output(pasted, file, rules)) | fields)


def _without_forward_compatibility(fields: Fields, file: Path, rules: Rules, reporter: Reporter) -> Fields:
    """Cap CUDA at the driver's own. nvidia-smi shows that of whichever libcuda it finds, even one that cannot start."""
    driver, shown = fields.get("driver"), fields.get("cuda")
    own = ceiling_of(driver, rules) if driver else None
    if not (driver and shown and own and shown.release > own.release):
        return fields
    if Version(driver_for(own, rules) or "0").major != Version(driver).major:
        # A branch that the table lacks may well support more than the one before it.
        return fields
    reporter.warn(
        f"{file} shows {shown.title} on driver {driver}, which takes forward compatibility; using {own.title}, "
        "since only `gpuresolve detect` on that machine can tell that it works"
    )
    return fields | {"cuda": own}
