"""Finds a GPU's architecture from its product name."""

import re

from gpuresolve.model.vendors import ARCH_PATTERN, arch_kind
from gpuresolve.rules.loader import Rules, Section
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput
from gpuresolve.util.schema import did_you_mean

# Lower-case runs of letters and digits, except that "rtx4090" and "1080ti" are two words each.
_WORD = re.compile(r"(?:rtx|gtx|rx)(?=a?\d)|\d+(?=ti|xt|super|ada|gre)|[a-z0-9]+")
#: Brands and trims, which never change the architecture of a model number.
_BRAND_WORDS = {"nvidia", "geforce", "tesla", "amd", "instinct", "ti", "super", "xt", "xtx", "gre", "laptop", "gpu"}


@dataclass(frozen=True)
class Products:
    """The products of one architecture. The rule's key is `sm_70` or `gfx90a`, with anything after a hyphen."""

    #: Each matches a name that holds its words, whole and in a row. The longer of two matches wins.
    names: tuple[str, ...]
    source: str
    #: They are part of a processor, and give way to a separate card.
    integrated: bool = False
    #: The only processor that they come with.
    cpu: str | None = None


PRODUCTS = Section("gpu", Products, f"({ARCH_PATTERN})(-.*)?", "for an architecture, like sm_86 or gfx1100")


@dataclass(frozen=True)
class Product:
    name: str
    #: `sm_70` or `gfx90a`.
    arch: str
    cpu: str | None = None


def identify(name: str, rules: Rules) -> Product:
    """The GPU meant by a product name, which may end in `...`, or by an architecture in any usual spelling."""
    if arch := _spelt_arch(name.strip().lower()):
        return Product(name, arch)
    products = [
        Product(product, key.partition("-")[0], rule.cpu)
        for key, rule in rules[PRODUCTS].items()
        for product in rule.names
    ]
    words = _words(name[:200])
    ellipsis = re.search(r"(\w?)(\.\.\.|…)$", name.strip())
    if ellipsis:
        matches = _continuing(words, products, last_is_whole=not ellipsis[1])
    else:
        matches = [product for _, product in _within(words, products)] or _containing(words, products)
    by_arch = {product.arch: product for product in reversed(matches)}
    if len(by_arch) == 1:
        return matches[0]
    if by_arch:
        choices = ", ".join(f"{product.name} ({arch})" for arch, product in list(by_arch.items())[::-1][:5])
        raise BadInput(f"the GPU name {name!r:.80} could mean {choices}")
    if ellipsis:
        raise BadInput(f"the GPU name {name!r:.80} is cut too short to tell the product")
    hint = did_you_mean(name[:80].upper(), (product.name for product in products))
    raise BadInput(f"no GPU called {name!r:.80} is known{hint or '; give its architecture, like sm_86 or gfx1100'}")


def is_integrated(arch: str, rules: Rules) -> bool:
    return any(rule.integrated for key, rule in rules[PRODUCTS].items() if key.partition("-")[0] == arch)


def _spelt_arch(text: str) -> str | None:
    if match := re.fullmatch(r"(?:sm|compute)[_+ -]?(\d+)[af]?|(\d{1,2})\.(\d)", text):
        arch = f"sm_{match[1] or match[2] + match[3]}"
    elif match := re.fullmatch(r"gfx[_+ -]?([0-9a-f]+)(?::\w+[+-])*", text):
        arch = f"gfx{match[1]}"
    else:
        return text if arch_kind(text) else None
    if not arch_kind(arch):
        raise BadInput(f"{text!r:.40} is not an architecture such as sm_86 or gfx1100")
    return arch


def _words(name: str) -> list[str]:
    return _WORD.findall(re.sub(r"\((tm|r)\)", "", name.lower()))


def _within(words: list[str], products: list[Product]) -> list[tuple[range, Product]]:
    """The products whose names occur in `words`, with their positions. A match inside a longer match is dropped."""
    matches = [
        (range(start, start + len(name)), product)
        for product, name in ((product, _words(product.name)) for product in products)
        for start in range(len(words))
        if words[start : start + len(name)] == name
    ]
    return [(span, product) for span, product in matches if not any(set(span) < set(wider) for wider, _ in matches)]


def _containing(words: list[str], products: list[Product]) -> list[Product]:
    """The products that a short form such as "4090" could stand for."""
    wanted = set(words) - _BRAND_WORDS
    return [product for product in products if wanted and wanted <= set(_words(product.name))]


def _continuing(words: list[str], products: list[Product], *, last_is_whole: bool) -> list[Product]:
    """The products that a name could be, given that its end is missing."""
    whole = _within(words if last_is_whole else words[:-1], products)
    starts = range(min((span.start + 1 for span, _ in whole), default=len(words)))
    tails = [" ".join(words[start:]) + (" " if last_is_whole else "") for start in starts]
    for tail in tails:
        if longer := [product for product in products if " ".join(_words(product.name)).startswith(tail)]:
            return [product for _, product in whole] + longer
    return [product for _, product in whole]
