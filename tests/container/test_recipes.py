"""The user, pins, activation and the user's own steps."""

import hashlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuresolve.commands.container import shell_steps
from gpuresolve.commands.container.digests import pinned
from gpuresolve.commands.container.edits import EarlierRecipe, finished
from gpuresolve.commands.container.options import ImageOptions
from gpuresolve.commands.container.recipes import Recipe, Step
from gpuresolve.util.errors import BadInput
from support.fleets import lend_dependencies
from support.plans import conda, plan

RECIPE = Path("image/Containerfile")
END = "# <<< end of your steps\n"
MANIFEST = b'{"schemaVersion": 2, "manifests": []}'
DIGEST = "sha256:" + hashlib.sha256(MANIFEST).hexdigest()


@pytest.fixture
def container(cli, index, monkeypatch):
    index.add("small", "1.0")
    lend_dependencies(index, monkeypatch)

    def call(*arguments):
        result = cli("container", "small", "--cpu", *arguments, "-o", "image")
        assert result.code == 0, result.err
        return result.err

    return call


def recipe_of(variables=(), image="base"):
    made = replace(plan(conda("python")), variables=dict(variables))
    return Recipe(image, made, [Step("pylock.toml", ())], {}, {}, ImageOptions())


def test_steps_and_options_outlive_a_rewrite_and_other_edits_are_saved(container):
    container("--user", "2000:50", "--system-package", "git,libgl1")
    first = RECIPE.read_text()
    assert all(text in first for text in ("USER 2000:50\n", "'git libgl1'", "type=cache", 'PYTHONNOUSERSITE="1"'))
    edited = first.replace(END, f"RUN echo '\\1 $é'\n{END}") + 'CMD ["train"]\n'
    RECIPE.write_bytes(edited.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "saved" not in container()
    assert RECIPE.read_text() == edited

    RECIPE.write_text(stray := edited.replace("USER 0:0\n", "USER 0:0\nRUN stray\n"))
    assert "Containerfile.saved-1" in container()
    assert (RECIPE.read_text(), Path(f"{RECIPE}.saved-1").read_text()) == (edited, stray)

    assert "Containerfile.saved-2" in container("--format", "apptainer")
    assert Path(f"{RECIPE}.saved-2").read_text() == edited


def test_a_recipe_without_a_record_is_saved_and_stays_root(container):
    container()
    assert "USER 1000:1000" in RECIPE.read_text()
    RECIPE.write_text(old := "# Written by `gpuresolve container`, which replaces it on each run.\nFROM base\n")
    assert "may have been edited" in container()
    assert ("USER 1000" in RECIPE.read_text(), Path(f"{RECIPE}.saved-1").read_text()) == (False, old)


@pytest.mark.parametrize("kind", ["containerfile", "apptainer"])
def test_losing_any_line_but_the_users_counts_as_an_edit(kind):
    steps = {"before": "RUN a\n", "after": "RUN b\n", "last": "RUN c\n"}
    lines = finished(getattr(recipe_of(), kind)(), "base", ImageOptions(), steps).splitlines(keepends=True)
    Path("recipe").write_text("".join(lines))
    assert EarlierRecipe.read(Path("recipe")).steps == steps
    for number, line in enumerate(lines):
        Path("recipe").write_text("".join(lines[:number] + lines[number + 1 :]))
        assert EarlierRecipe.read(Path("recipe")).is_edited == (line not in steps.values()), line


def test_format_1_of_the_record_opens():
    Path("recipe").write_text(
        '# gpuresolve-recipe {"format": 1, "base": "a", "options": {"user": "7", "pin_base": true}}'
    )
    assert EarlierRecipe.read(Path("recipe")).record.options == ImageOptions(user="7", pin_base=True)


@pytest.mark.parametrize("flag", ["--user=1\nRUN x", "--system-package=a;b", "--system-package=-o", "--base-image=a@1"])
def test_bad_options_are_refused(cli, flag):
    assert (cli("container", "small", "--cpu", flag, "-o", "image").code, RECIPE.exists()) == (2, False)


def test_variables_stay_text():
    value = "a \"$HOME\" 'b' \\ `c` {{ d }} é"
    recipe = recipe_of({"TEXT": value, "HF_TOKEN": "hunter2"})
    assert 'TEXT="a \\"\\$HOME\\" \'b\' \\\\ `c` {{ d }} é"' in recipe.containerfile()
    (line,) = (line for line in recipe.apptainer().splitlines() if "export TEXT" in line)
    assert subprocess.check_output(["sh", "-c", f'{line}; printf %s "$TEXT"'], text=True) == value
    assert "{{" not in line and "hunter2" not in recipe.containerfile() + recipe.apptainer()
    with pytest.raises(BadInput, match="one line"):
        recipe_of({"TEXT": "a\nRUN b"})


def test_the_entry_point_activates_the_prefix(tmp_path):
    files = {"activate.d/a.sh": 'echo hello; set -- x; export A="$B/a"', "env_vars.d/b.json": '{"B": "$b c", "C": "1"}'}
    for name, text in files.items():
        Path("etc/conda", name).parent.mkdir(parents=True)
        Path("etc/conda", name).write_text(text)
    Path("bin").mkdir()
    Path("bin/python").symlink_to(sys.executable)
    for lines in (
        shell_steps.write_activation(".", "./activate"),
        shell_steps.write_entry_point("./activate", "start"),
    ):
        subprocess.run(["sh", "-c", " ".join(lines)], check=True)
    variables = {"CONDA_PREFIX": str(tmp_path), "C": "mine"}
    assert subprocess.check_output(["./start", "printenv", "A", "C"], env=variables, text=True) == "$b c/a\nmine\n"


def test_a_digest_is_looked_up_with_a_token_and_then_kept(container, httpserver):
    path, host = "/v2/library/base/manifests/1", f"localhost:{httpserver.port}"
    challenge = f'Bearer realm="{httpserver.url_for("/token")}",service="s",scope="repository:library/base:pull"'
    httpserver.expect_request(path, headers={"Authorization": "Bearer t0"}).respond_with_data(MANIFEST)
    httpserver.expect_request(path).respond_with_data("", 401, {"WWW-Authenticate": challenge})
    httpserver.expect_request("/token").respond_with_json({"token": "t0"})
    container("--base-image", "base:1", "--pin-base", "--registry", host)
    assert f"FROM base:1@{DIGEST}\n" in RECIPE.read_text()
    httpserver.clear()
    httpserver.expect_request(path).respond_with_data("", 404)
    assert "answered 404), so its earlier digest stays" in container(
        "--base-image=base:1", "--registry", host, "--upgrade"
    )
    assert f"FROM base:1@{DIGEST}\n" in RECIPE.read_text()


def test_a_base_that_cannot_be_looked_up_is_left_as_named(session, httpserver):
    httpserver.expect_request("/v2/team/base/manifests/latest").respond_with_data("<html>Sign in</html>")
    for name in (f"localhost:{httpserver.port}/team/base", "python:3.12", "localhost/base", "../base.sif"):
        assert pinned(name, "", None, session) == name
    assert len(httpserver.log) == 1


def test_apptainer_gets_a_digest_without_the_tag():
    assert f"From: host:5000/base@{DIGEST}\n" in recipe_of(image=f"host:5000/base:1@{DIGEST}").apptainer()


def test_a_registrys_token_does_not_follow_a_redirect_elsewhere(session, httpserver):
    elsewhere = {"Location": f"http://127.0.0.1:{httpserver.port}/moved"}
    httpserver.expect_request("/manifest").respond_with_data("", 307, elsewhere)
    httpserver.expect_request("/moved").respond_with_data(MANIFEST)
    session.network.get(f"http://localhost:{httpserver.port}/manifest", headers={"Authorization": "Bearer t"}, limit=99)
    assert [request.headers.get("Authorization") for request, _ in httpserver.log] == ["Bearer t", None]
