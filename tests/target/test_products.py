"""GPU names as drivers print them and as people type them."""

import pytest

from gpuresolve.rules.hardware import SM
from gpuresolve.rules.loader import Rules
from gpuresolve.rules.products import PRODUCTS, identify
from gpuresolve.util.errors import BadInput

NAMES = {
    "sm_52": ["GeForce GTX TITAN X"],
    "sm_61": ["NVIDIA TITAN X (Pascal)", "gtx1080ti", "GeForce GTX 108...", "Quadro P4000"],
    "sm_70": ["v100", "Tesla V100S-PCIE-32GB", "Tesla V100-P...", "sm_70", "SM70", "sm+70", "7.0", "compute_70"],
    "sm_75": [
        "Quadro RTX 6000",
        "Quadro RTX 5000",
        "T4",
        "GRID T4-16Q",
        "NVIDIA T400 4GB",
        "Quadro RTX 4000 with Max-Q",
    ],
    "sm_80": ["A100", "NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM...", "NVIDIA A100 80G...", "a100-80gb"],
    "sm_86": ["RTX A6000", "A6000", "rtxa6000", "A10", "NVIDIA A10-24Q", "NVIDIA GeForce RTX 3080 ...", "3090 Ti"],
    "sm_89": ["RTX 6000 Ada", "NVIDIA RTX 6000 Ada Gene...", "4090", "rtx4090", "NVIDIA GeForce RTX 4060 Laptop GPU"],
    "sm_90": ["NVIDIA H100 80GB HBM3", "NVIDIA H20", "NVIDIA GH200 144G HBM3e", "sm_90a"],
    "sm_110": ["Jetson T4000"],
    "sm_120": ["RTX Pro 6000", "NVIDIA RTX PRO 6000 Blac...", "NVIDIA GeForce RTX 5090 D"],
    "gfx90a": ["MI250", "AMD Instinct MI250X/MI250", "gfx90a", "gfx90a:sramecc+:xnack-", "gfx+90a"],
    "gfx1100": ["Radeon RX 7900 XTX", "7900XTX", "rx7900xt"],
    "gfx1102": ["AMD Radeon(TM) RX 7700S"],
    "gfx1103": ["AMD Radeon(TM) 780M Graphics"],
}


@pytest.mark.parametrize(("name", "arch"), [(name, arch) for arch, names in NAMES.items() for name in names])
def test_a_name_gives_its_architecture(name, arch, rules):
    assert identify(name, rules).arch == arch


def test_no_name_in_the_table_is_caught_by_another(rules):
    for key, rule in rules[PRODUCTS].items():
        arch = key.partition("-")[0]
        assert {identify(name, rules).arch for name in rule.names} == {arch}
        assert arch.startswith("gfx") or arch[3:] in rules[SM]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("RTX 6000", r"could mean Quadro RTX 6000 \(sm_75\), RTX 6000 Ada \(sm_89\), RTX PRO 6000"),
        ("NVIDIA A10...", "could mean"),
        ("GeForce GTX TIT...", "could mean"),
        ("NVIDIA GeForce ...", "cut too short"),
        ("V100 A100", "could mean"),
        ("H1000", "did you mean H100"),
        ("sm_7", "not an architecture"),
        ("", "no GPU called"),
    ],
)
def test_a_doubtful_name_is_never_guessed(name, words, rules):
    with pytest.raises(BadInput, match=words):
        identify(name, rules)


def test_a_site_adds_a_product_without_python(tmp_path):
    (tmp_path / "site.toml").write_text('[gpu.sm_107-site]\nnames = ["R100"]\nsource = "our new nodes"\n')
    assert identify("NVIDIA R100", Rules([tmp_path / "site.toml"])).arch == "sm_107"
