"""The one way to the network. Importing it is cheap: requests is loaded by the first request."""

from gpuresolve.network.client import Network, Reply
from gpuresolve.network.urls import local_path
from gpuresolve.redaction import without_credentials

__all__ = ["Network", "Reply", "local_path", "without_credentials"]
