"""Where the library keeps what must outlive any one campaign's folder."""

import hashlib
import re
from pathlib import Path

from platformdirs import user_data_path

from fedbotorch.errors import StorageError
from fedbotorch.formats.writing import cause


def data_path(name: str) -> Path:
    return user_data_path("fedbotorch") / name


def data_folder(name: str) -> Path:
    """Return a folder inside the user's data folder, and make it if it is missing.

    On Linux that is `~/.local/share/fedbotorch`, unless `XDG_DATA_HOME` names another.
    """
    folder = data_path(name)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"cannot make {folder}: {cause(error)}. Set XDG_DATA_HOME to a folder "
            "that you can write and that is kept"
        ) from None
    return folder


def file_name_of(site: str) -> str:
    """Return a part of a file's name that stands for a site, on any file system."""
    # The digest keeps names apart where a file system would not.
    digest = hashlib.sha256(site.encode()).hexdigest()
    return f"{re.sub('[^A-Za-z0-9]', '_', site[:40])}-{digest[:8]}"
