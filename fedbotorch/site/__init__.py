"""One site's logic, over whatever keeps its trials."""

from fedbotorch.site.history import History
from fedbotorch.site.site import Site, Suggestion
from fedbotorch.site.storage import Storage

__all__ = ["History", "Site", "Storage", "Suggestion"]
