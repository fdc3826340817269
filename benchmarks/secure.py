"""Time and peak memory of sealing, and of a holder's answer, against the sites.

python benchmarks/secure.py

A holder's time includes reading its request from JSON, and storing its answer.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from functions import unit_space
from memory import apart, peak_megabytes

import fedbotorch as fb
from fedbotorch.secure import Holder, Key, Request, SecureSum


def prepare(folder: Path, sites: int) -> None:
    keys = {str(site): Key.generate() for site in range(sites)}
    public = {site: key.public for site, key in keys.items()}
    secure = SecureSum(sites=public, holders=dict(list(public.items())[:5]))
    privacy = fb.Privacy(epsilon=3.0, delta=1e-6)
    federation = fb.Federation(unit_space(6), sites, 30, privacy=privacy, secure=secure)
    round_ = federation.round(0)
    vector = torch.ones(round_.shape[1])
    ledger = fb.Ledger(folder / "ledger.db", epsilon=6.0, delta=1e-6)
    tuner = fb.Tuner(
        federation, "0", key=keys["0"], storage=folder / "0.db", ledger=ledger
    )
    start, clock = time.process_time(), time.perf_counter()
    tuner.seal(round_.update("0", vector))
    own, whole = time.process_time() - start, time.perf_counter() - clock
    print(f"| {sites:,} x {len(vector)} | {1e3 * own:.0f} | {1e3 * whole:.0f} ", end="")
    envelopes = (round_.secure.seal(site, key, vector) for site, key in keys.items())
    (folder / "request").write_text(round_.secure.requests(envelopes)["0"].to_json())
    (folder / "federation").write_text(federation.to_json())
    keys["0"].save(folder / "key")


def answer(folder: Path) -> None:
    federation = fb.Federation.load(folder / "federation")
    holder = Holder(federation, "0", Key.load(folder / "key"), storage=folder / "h.db")
    start = time.process_time()
    holder.answer(Request.from_json((folder / "request").read_text()))
    seconds, size = time.process_time() - start, (folder / "request").stat().st_size
    print(f"| {size / 1e6:.1f} | {seconds:.2f} | {peak_megabytes():.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sites", nargs="+", type=int, default=[12, 1000, 3000, 10_000]
    )
    print("| sites x numbers | ms to seal | with the disk ", end="")
    print("| request, MB | s to answer | peak MB |", flush=True)
    for sites in parser.parse_args().sites:
        with tempfile.TemporaryDirectory() as folder:
            apart(prepare, Path(folder), sites)
            apart(answer, Path(folder))


if __name__ == "__main__":
    main()
