"""The commands for the agent, which runs launches on another machine."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.output import show
from tuner.errors import InputError
from tuner.support.files import write_atomically

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Build the program that --at runs on a target.")


@app.command()
def build(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="PATH", help="The file to write.")],
    cc: Annotated[
        str | None, typer.Option(metavar="COMPILER", help="Such as aarch64-linux-gnu-gcc. Default: cc.")
    ] = None,
    ndk: Annotated[Path | None, typer.Option(metavar="DIR", help="Build for Android, with this NDK.")] = None,
    abi: Annotated[str | None, typer.Option(metavar="arm64-v8a", help="With --ndk: the phone's ABI.")] = None,
) -> None:
    """Build the agent, for --agent or for --at exec:COMMAND."""
    from tuner.runtime.agent.compiler import build_agent, named_compiler, ndk_compiler
    from tuner.store.folder import require_not_results

    if (cc is not None and ndk) or (abi and not ndk):
        raise InputError("give --cc, or else --ndk with an optional --abi")
    require_not_results(output)

    compiler = ndk_compiler(ndk, abi or "arm64-v8a") if ndk else named_compiler("cc" if cc is None else cc)
    write_atomically(output, build_agent(compiler))
    output.chmod(0o755)
    show(str(output))
