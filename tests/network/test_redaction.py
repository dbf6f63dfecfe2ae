"""What counts as a credential in text, and what only looks like one."""

import pytest

from gpuresolve.util.redaction import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://bob:PASS@host/simple", "https://host/simple"),
        ("https://PASS@host/simple", "https://host/simple"),
        ("https://bob@corp.example:PA@SS@host/a@v1", "https://host/a@v1"),
        ("https://bob:PA/SS@host/simple", "https://host/simple"),
        ("https://bob:PA#SS@host/simple", "https://host/simple"),
        ("@ http:/bob:PASS@host/b.whl is missing", "@ http:/host/b.whl is missing"),
        ("http//bob:PASS@host/b.whl", "http//host/b.whl"),
        ("--proxy bob:PASS@proxy:3128", "--proxy proxy:3128"),
        ("git+ssh://bob:PASS@host/repo", "git+ssh://host/repo"),
        ("--channel https://host/t/ab-12/main", "--channel https://host/main"),
        (f"https://host/api/repo/t/{'a1' * 20}/main", "https://host/api/repo/main"),
        ("cannot fetch http://host/b.whl?token=PASS: refused", "cannot fetch http://host/b.whl: refused"),
        ("'http://host/b?raw=1&private_token=PASS#sha256=ab'", "'http://host/b?raw=1#sha256=ab'"),
        ("http://host/b?X-Amz-Credential=A&X-Amz-Signature=B&sig=C&api_key=D", "http://host/b"),
    ],
)
def test_credentials_are_removed(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host/repo@main",
        "git+https://host:8443/repo@main",
        "http://[::1]:80/repo@main",
        "https://host/packages/source/t/torch/torch-1.tar.gz",
        "file:///t/folder/a@b",
        "https://host/b.whl?download=true",
        "python:3.12@sha256:abcdef",
        "/usr/bin:/opt/python@3.12/bin",
        "b @ https://host/b.whl",
    ],
)
def test_other_text_is_kept(text):
    assert redact(text) == text
