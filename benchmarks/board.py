"""Time and memory of reading and decoding a full board, on one thread.

python benchmarks/board.py --ballots 1000 --parameters 20

Another process writes the board, so that nothing is cached in this one.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import functions
import torch

import fedbotorch as fb
from fedbotorch.board.reading import Reader


def terms(ballots: int, parameters: int) -> fb.Federation:
    space = functions.unit_space(parameters)
    return fb.Federation(space, ballots + 1, 100, privacy=fb.Privacy(epsilon=3))


def fill(folder: str, ballots: int, parameters: int) -> None:
    federation = terms(ballots, parameters)
    reader, sites = Reader(federation), federation.sites[1:]
    X = federation.ballot_round.method.points(federation.context, sites)
    batch = federation.batch(sites, X=X, Y=-(X[..., :3] - 0.3).square().sum(-1))
    for ballot in federation.ballot_round.updates(batch):
        Path(folder, reader.name_of(ballot.site)).write_text(ballot.to_json())


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ballots", type=int, default=1000)
    parser.add_argument("--parameters", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    size = options.ballots, options.parameters
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("spawn")
        (writer := context.Process(target=fill, args=(folder, *size))).start()
        writer.join()
        federation, board = terms(*size), fb.Board(folder)
        first = seconds(lambda: federation.prior(board.read(federation)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"reading and decoding: {first:.2f} s; the process peaks at {peak:.0f} MB"
        )

        ledger = fb.Ledger(None, epsilon=3)
        reading = fb.Tuner(federation, "0", board=board, ledger=ledger)
        holding = fb.Tuner(federation, "0")
        reading.optimize(lambda params: params["x0"], until=5)
        holding.receive(reading.broadcasts[0])
        holding.optimize(lambda params: params["x0"], until=5)
        with_board, without = (
            seconds(lambda t=each: t.optimize(lambda params: params["x0"], until=25))
            for each in (reading, holding)
        )
        print(
            f"a suggestion with the unchanged board: {50 * with_board:.0f} ms, or "
            f"{with_board / without:.1f} times as long as with the ballots in the store"
        )


if __name__ == "__main__":
    main()
