"""The manual's examples run, a page at a time and in order, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import onnx
import pytest
import typer

from tests.helpers import ROOT, cli
from tests.onnx_helpers import model_of, node, values
from tuner.api import load_campaign
from tuner.cli import app
from tuner.core.campaign import Settings
from tuner.kernels import built_in_operations

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# It shows a generated script and measured output. tests/capture/test_scripts.py follows its steps.
CAPTURE_GUIDE = ROOT / "docs" / "capture.md"
EXAMPLE = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These need another machine, or take minutes.
ONLY_PARSED = {"--at", "--scheduler", "all", "merge", "demo", "demo-net", "capture", "clblast"}

# Which kernel wins, and so whether these are printed, follows the timings.
KERNEL_NAMES = [kernel.name for operation in built_in_operations().values() for kernel in operation.kernels]
WINNERS_WORDS = set(re.findall(r"[a-z]+", " ".join([*KERNEL_NAMES, "tile"])))


def parse(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context("tuner", words)


def run_commands(text):
    """Run a block's `tuner` commands, and print what they print."""
    for line in text.splitlines():
        name, *words = shlex.split(line, comments=True)
        if name == "cp":
            subprocess.run(line, shell=True, check=True)
        elif name == "tuner" and words[0] != "export" and ONLY_PARSED.intersection(words):
            parse(words)
        elif name == "tuner":
            done = cli(*(each for word in words for each in (Path().glob(word) if "*" in word else [word])))
            print(done.stdout, done.stderr)


def require_like(shown, printed):
    """An `output` block is real output, whose figures and winners differ from run to run. Most of its words do not."""
    without_stages = re.sub(r"[a-z]+\.(?=[A-Z])", "", shown)
    words = set(re.findall(r"[a-z]{4,}", without_stages)) - WINNERS_WORDS
    lacking = words - set(re.findall(r"[a-z]{4,}", printed))
    assert len(lacking) <= len(words) / 2, f"the examples no longer print {sorted(lacking)}"


def run_python(text, names):
    """Run an example; or save it, where its first line is a comment with a file's name."""
    if named := re.match(r"# (\w+\.py)\n", text):
        Path(named[1]).write_text(text)
    else:
        exec(text, names)


def load_toml(text):
    if "problem" in tomllib.loads(text):
        named = re.match(r"# (\w+\.toml)\n", text)
        (path := Path(named[1] if named else "campaign.toml")).write_text(text)
        assert load_campaign(path).problems


def compile_c(text, compiler):
    """Compile a whole program, or a fragment as the body of one."""
    if "int main(" not in text:
        text = f'#include "tuned_runner.h"\nint main(void) {{\n{text}return 0;\n}}\n'
    Path("main.c").write_text(text)
    subprocess.run([compiler, "-std=c99", "-Wall", "-Werror", "-Ibuild", "-fsyntax-only", "main.c"], check=True)


@pytest.mark.unabridged
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != CAPTURE_GUIDE],
    ids=lambda path: path.relative_to(ROOT).as_posix().removeprefix("docs/"),
)
def test_examples(page, tmp_path, monkeypatch, program, capsys):
    monkeypatch.setattr(Settings, "trial_limit", 2)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("results", "reports"))
    nodes = [node("Conv", "x w", "/layer1/conv2/Conv"), node("Relu", "/layer1/conv2/Conv", "y")]
    onnx.save(model_of(nodes, {"x": (1, 3, "height", "width")}, {"w": values(8, 3, 3, 3)}), "model.onnx")
    names = {"__name__": "__main__"}
    printed = ""
    for language, text in EXAMPLE.findall(page.read_text()):
        printed += capsys.readouterr().out
        if language == "python":
            run_python(text, names)
        elif language == "sh":
            run_commands(text)
        elif language == "toml":
            load_toml(text)
        elif language == "c":
            compile_c(text, program("cc"))
        elif language == "text":
            assert text in printed
        elif language == "output":
            require_like(text, printed)
        else:
            # A `console` block is a transcript of something that takes minutes, or needs another machine.
            assert language in ("yaml", "console")


def test_the_capture_guides_commands():
    for language, text in EXAMPLE.findall(CAPTURE_GUIDE.read_text()):
        if language == "sh":
            run_commands(text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", EXAMPLE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
