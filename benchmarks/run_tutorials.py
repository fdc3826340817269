"""Run the tutorials in full, and store their outputs and the README's picture.

python benchmarks/run_tutorials.py [NOTEBOOK ...]

The picture is the output of the cell tagged "readme", in the first tutorial.
"""

import base64
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "tutorials").glob("*.ipynb"))
PICTURE = ROOT / "docs" / "images" / "convergence.png"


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


def readme_picture(notebook: nbformat.NotebookNode) -> bytes | None:
    for cell in notebook.cells:
        if "readme" in cell.metadata.get("tags", ()):
            return base64.b64decode(cell.outputs[0].data["image/png"])
    return None


def main() -> None:
    os.environ.pop("SMOKE_TEST", None)
    for path in [Path(name) for name in sys.argv[1:]] or NOTEBOOKS:
        print(path.name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            notebook = execute(path, folder)
        nbformat.write(notebook, path)
        if picture := readme_picture(notebook):
            PICTURE.write_bytes(picture)


if __name__ == "__main__":
    main()
