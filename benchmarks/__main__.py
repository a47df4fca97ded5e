"""Runs each case in a process of its own, and prints its time, alone and in matrix products, and its peak memory."""

import argparse
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor

from benchmarks.cases import CASES, measure

# (the faster case, its baseline), both as "case: measurement".
COMPARED = [
    ("step S28: step", "plain S28: step"),
    ("step S28 bfloat16: step", "plain S28: step"),
    ("step U64: step", "plain U64: step"),
    ("step vcl 10 draws of activations: step", "step vcl 10 draws of weights: step"),
    ("load folder: cold", "load with Keras: cold"),
    ("load photos: cold", "load photos with Keras: cold"),
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="Multiplies the amount of data; try 10.")
    parser.add_argument("--only", default="", help=f"A regular expression that picks among: {', '.join(CASES)}")
    options = parser.parse_args()
    seconds = {}
    print(f"{'':52}{'ms':>10}{'matmuls':>10}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in CASES if name == "matmul" or re.search(options.only, name)]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                timings, peak = process.submit(measure, name, options.scale, scratch).result()
            for part, time in timings.items():
                seconds[f"{name}: {part}"] = time
                ratio = time / seconds["matmul: 2048×2048"]
                print(f"{f'{name}: {part}':52}{1000 * time:10.1f}{ratio:10.2f}{peak:9.0f}", flush=True)
    for ours, baseline in COMPARED:
        if ours in seconds and baseline in seconds:
            print(f"{ours} is {seconds[baseline] / seconds[ours]:.2f}× as fast as {baseline}")


if __name__ == "__main__":
    main()
