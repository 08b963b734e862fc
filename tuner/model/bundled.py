"""The model that needs no file, since the package builds it."""

from pathlib import Path

from tuner.support.files import write_atomically
from tuner.support.host import cache_folder

DEMO_NETWORK = "demo-net"


def find_model(path: Path) -> Path:
    """Return a model's file. That of DEMO_NETWORK is made in the cache's folder, unless a file has that very name."""
    if path != Path(DEMO_NETWORK) or path.is_file():
        return path
    from tuner.model.demo_network import demo_network  # It needs the onnx extra.

    built = cache_folder() / "models" / f"{DEMO_NETWORK}.onnx"
    write_atomically(built, demo_network(), durable=False)
    return built
