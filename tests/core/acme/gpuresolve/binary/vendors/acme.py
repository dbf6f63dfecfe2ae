"""Acme's device code is the text `ACME 4.1 30 40`: the compiler's release, then the architectures."""

from collections import Counter

from gpuresolve.binary.vendors import Scanner
from gpuresolve.model.build import Runtime


class AcmeScanner(Scanner):
    magics = (b"ACME ",)
    suffixes = (".npu",)
    link_pattern = "libacmert"

    def read_library(self, sections):
        return next(map(self.read_file, sections((".acme_code",))), {})

    def read_file(self, file):
        _, release, *archs = file.peek(0, 100).decode().split()
        return {"archs": dict(Counter(archs)), "toolkit": Runtime.parse(f"acme+{release}")}


VENDOR = AcmeScanner()
