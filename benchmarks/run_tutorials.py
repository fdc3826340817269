"""Run the tutorials in full, and store their outputs.

python benchmarks/run_tutorials.py [NOTEBOOK ...]
"""

import base64
import io
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "tutorials").glob("*.ipynb"))


def execute(path: Path, folder: str | Path) -> nbformat.NotebookNode:
    """The notebook after a run in `folder`, with this interpreter as its kernel."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        timeout=1800,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(folder)}},
    )
    # An installed kernel named python3 may belong to another environment.
    client.create_kernel_manager().kernel_spec_manager.kernel_dirs = []
    client.execute()
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def shrink_pictures(notebook: nbformat.NotebookNode) -> None:
    """A palette of 256 colours makes a plot about a third of the size."""
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if png := output.get("data", {}).get("image/png"):
                image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
                image.quantize().save(file := io.BytesIO(), "png", optimize=True)
                output.data["image/png"] = base64.b64encode(file.getvalue()).decode()


def store(notebook: nbformat.NotebookNode, path: Path) -> None:
    shrink_pictures(notebook)
    nbformat.write(notebook, path)


def main() -> None:
    os.environ.pop("SMOKE_TEST", None)
    for path in [Path(name) for name in sys.argv[1:]] or NOTEBOOKS:
        print(path.name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            store(execute(path, folder), path)


if __name__ == "__main__":
    main()
