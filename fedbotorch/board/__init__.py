"""The shared folder or object store on which sites publish their ballots."""

from fedbotorch.board.board import Board
from fedbotorch.board.sync import BoardSync, SyncStatus

__all__ = ["Board", "BoardSync", "SyncStatus"]
