"""Federated Thompson sampling, with distributed exploration and privacy."""

from fedbotorch.methods.federated_ts.method import FederatedTS

__all__ = ["FederatedTS"]
