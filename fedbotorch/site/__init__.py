"""What a site computes, whatever keeps its trials."""

from fedbotorch.site.engine import SiteEngine

__all__ = ["SiteEngine"]
