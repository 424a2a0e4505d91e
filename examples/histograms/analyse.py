"""Makes a histogram of the masses in data/ for each cut on momentum. Only the first pass has to read the files."""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import drover

EVENTS_PER_CHUNK = 50_000
EDGES = np.arange(50, 151, 2)


class Chunk(NamedTuple):
    path: str
    start: int
    # A cache outlasts the script on a standing pool, so a file that is written again must get new keys.
    modified: int


def list_chunks():
    for path in sorted(Path("data").resolve().glob("*.npy")):
        for start in range(0, len(np.load(path, mmap_mode="r")), EVENTS_PER_CHUNK):
            yield Chunk(str(path), start, path.stat().st_mtime_ns)


def read(chunk):
    return np.load(chunk.path, mmap_mode="r")[chunk.start : chunk.start + EVENTS_PER_CHUNK].copy()


def fill(chunk, cut):
    """Gives the chunk's histogram, and the number of reads that it took."""
    cache = drover.context().cache
    reads = 0 if chunk in cache else 1
    events = cache.remember(chunk, lambda: read(chunk))
    counts, _ = np.histogram(events["mass"][events["momentum"] > cut], EDGES)
    return counts, reads


def add(left, right):
    return left[0] + right[0], left[1] + right[1]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cuts", type=int, nargs="*", default=[0, 40])
parser.add_argument("--on", default="local", help="a site, such as htcondor")
parser.add_argument("--connect", help="the URL of a Redis at which to meet the workers")
parser.add_argument("--pool", help="a standing pool to use instead")
args = parser.parse_args()

chunks = list(list_chunks())
if not chunks:
    parser.error("data/ has no events: run generate.py first")

with drover.connect(args.pool) if args.pool else drover.Pool(on=args.on, connect=args.connect) as pool:
    by_chunk = pool.options(affinity=lambda chunk: f"{chunk.path}:{chunk.start}")
    for cut in args.cuts:
        counts, reads = by_chunk.reduce(partial(fill, cut=cut), add, chunks)
        np.savetxt(f"mass{cut}.txt", counts, fmt="%d")
        peak = EDGES[counts.argmax()]
        print(f"cut {cut}: {counts.sum()} events, most at mass {peak}; read {reads} of {len(chunks)} chunks")
