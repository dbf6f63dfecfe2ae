"""Parses the output of `nvidia-smi`: its table, `-L`, `-q`, or a query in CSV."""

import csv
import re
from collections.abc import Iterator

from gpuresolve.rules.loader import Rules
from gpuresolve.rules.products import Product, identify
from gpuresolve.rules.tags import Fields, parse_field
from gpuresolve.util.dataclass import dataclass
from gpuresolve.util.errors import BadInput

QUERY = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"
MAX_LINE = 1000
MAX_LINES = 20_000

# R610 renamed both labels. `-q` keeps the old ones beside them, with a remark in place of the value or after it.
_LABELS = {"driver": r"(?:Driver|KMD) Version", "cuda": r"CUDA (?:UMD )?Version"}
_FAILURE = re.compile(r"Failed to initialize NVML.*|NVIDIA-SMI has failed|No devices were found")
# A GPU's first row is the one with a PCI address in its second cell; the process and MIG tables have none.
_ROW = re.compile(r"\| +\d+ +([^|\n]*)\| *(?:[0-9A-Fa-f]+:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d|N/A +N/A *\|)")
_MODE = re.compile(r"\s+(On|Off|N/A|WDDM|TCC|MCDM|ERR!)\s*$")
_LISTED = re.compile(r"GPU \d+: (.*) \(UUID|Product Name +: (.*)")
_COLUMNS = {"name": "name", "gpu_name": "name", "compute_cap": "compute_cap", "driver_version": "driver"}
_FORMS = {
    "name": r"(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) .+|[A-Z]\d+-\w+-\w+",
    "compute_cap": r"([3-9]|1\d)\.\d",
    "driver": r"[3-9]\d\d\.\d+(\.\d+)?",
}


@dataclass(frozen=True)
class SmiOutput:
    #: The driver's fields, and the system where the output shows it.
    fields: Fields
    #: A product name or a compute capability for each GPU.
    gpus: tuple[str, ...]


def parse_smi_output(text: str, file: object) -> SmiOutput:
    if len(text.splitlines()) > MAX_LINES:
        raise BadInput(f"{file} is longer than the limit of {MAX_LINES} lines for the output of nvidia-smi")
    # Chat programs and web pages turn runs of spaces into no-break spaces.
    lines = [line.strip(" ") for line in text.replace("\xa0", " ").splitlines() if len(line) <= MAX_LINE]
    text = "\n".join(lines).expandtabs()
    pasted = _from_report(text, file) or _from_query(lines, file)
    if pasted:
        return pasted
    if failure := _FAILURE.search(text):
        raise BadInput(f"{file} shows nvidia-smi failing ({failure[0]:.100}), so it says nothing of the GPUs")
    raise BadInput(f"{file} is not a tag, nor the output of `gpuresolve detect --json` or of nvidia-smi")


def products_in_smi_output(pasted: SmiOutput, file: object, rules: Rules) -> list[Product]:
    advice = f"Name the GPU with --gpu, or paste the output of `{QUERY}`"
    if not pasted.gpus:
        raise BadInput(f"{file} names no GPU. {advice}")
    try:
        return [identify(name, rules) for name in dict.fromkeys(pasted.gpus)]
    except BadInput as error:
        raise BadInput(f"{file}: {str(error).partition(';')[0]}. {advice}") from error


def _from_report(text: str, file: object) -> SmiOutput | None:
    gpus = [_MODE.sub("", cell).strip() for cell in _ROW.findall(text)]
    gpus += [(short or long).strip() for short, long in _LISTED.findall(text)]
    fields: Fields = {"os": "windows"} if re.search(r"\b(WDDM|TCC|MCDM) *\||Current +: (WDDM|TCC)", text) else {}
    for name, label in _LABELS.items():
        values = re.findall(rf"{label} *: *([^\s|]*)", text)
        readable = [value for value in values if value[:1].isdigit()]
        # A container without libcuda shows "N/A" for CUDA, which then follows from the driver.
        fields |= _one_value(name, readable or (values if name == "driver" else []), file)
    if "NVIDIA-SMI" in text and gpus and not fields.keys() & _LABELS:
        raise BadInput(f"{file}: the header's driver version cannot be read; paste the output of `{QUERY}`")
    return SmiOutput(fields, tuple(gpus)) if gpus or fields.keys() & _LABELS else None


def _from_query(lines: list[str], file: object) -> SmiOutput | None:
    rows = [row for row in map(_cells, lines) if any(row)]
    start = next((n for n, row in enumerate(rows) if _header(row)), None)
    if start is None:
        records = [record for row in rows if (record := _guess_columns(row))]
    else:
        records = list(_under_header(rows[start], rows[start + 1 :], file))
    if not records:
        return None
    drivers = [record["driver"] for record in records if record.get("driver")]
    return SmiOutput(_one_value("driver", drivers, file), tuple(filter(None, map(_gpu_of, records))))


def _cells(line: str) -> list[str]:
    """A spreadsheet may have saved the columns with tabs or semicolons, and then perhaps with decimal commas."""
    delimiter = max("\t;,", key=line.count)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().replace(",", ".") for cell in cells]


def _header(row: list[str]) -> dict[str, int]:
    names = (cell.lower().replace(" ", "_") for cell in row)
    return {_COLUMNS[name]: place for place, name in enumerate(names) if name in _COLUMNS}


def _under_header(header: list[str], rows: list[list[str]], file: object) -> Iterator[dict[str, str]]:
    """Read the rows below a header. Prompts are skipped, but a damaged row is an error, since it may be a GPU."""
    for row in rows:
        if len(row) == len(header) and not _header(row):
            yield {name: row[place] for name, place in _header(header).items()}
        elif _guess_columns(row) or re.search(_FORMS["driver"], " ".join(row[1:])):
            raise BadInput(f"{file}: {', '.join(row)!r:.100} does not have the header's {len(header)} columns")


def _guess_columns(row: list[str]) -> dict[str, str]:
    """Recognise the cells of a `noheader` row by their form. `9.0` counts only beside a name or a driver."""
    matching = {name: [cell for cell in row if re.fullmatch(form, cell)] for name, form in _FORMS.items()}
    record = {name: cells[0] for name, cells in matching.items() if len(cells) == 1}
    return record if record.keys() & {"name", "driver"} else {}


def _gpu_of(record: dict[str, str]) -> str | None:
    capability = record.get("compute_cap", "")
    return capability if re.fullmatch(_FORMS["compute_cap"], capability) else record.get("name")


def _one_value(name: str, values: list[str], file: object) -> Fields:
    distinct = list(dict.fromkeys(values))
    if len(distinct) > 1:
        raise BadInput(f"{file} gives {name} {distinct[0]:.20} and {distinct[1]:.20}; use one file for each machine")
    return parse_field(name, distinct[0], str(file)) if distinct else {}
