"""Compiling and running C programs against the headers in a folder."""

import os
import subprocess

from tuner.formats.c_header import c_header, runner_header

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def export(folder, exported):
    (folder / "tuned_tables.h").write_text(c_header(exported, "tuned"))
    (folder / "tuned_runner.h").write_text(runner_header("tuned"))


def compiled(compiler, source, folder, *libraries):
    """Build a source file with the sanitizers, and return a function that gives its output for some lines of input."""
    subprocess.run(
        [*compiler, *STRICT, *SANITIZED, "-I", folder, source, "-o", folder / "program", *libraries], check=True
    )
    # Drivers keep memory until the process ends.
    environment = {**os.environ, "ASAN_OPTIONS": f"detect_leaks={int('-lOpenCL' not in libraries)}"}

    def run(lines):
        text = "".join(f"{line}\n" for line in lines)
        done = subprocess.run(
            [folder / "program"], input=text, capture_output=True, text=True, cwd=folder, env=environment
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run
