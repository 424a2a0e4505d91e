"""Runs ./sim over a grid. If the script is killed and run again, only the unfinished calls are made."""

import argparse
import subprocess

import drover


def simulate(alpha, seed):
    words = subprocess.check_output(["./sim", str(alpha), str(seed)], text=True).split("exponent=")[1].split()
    return {"exponent": float(words[0]), "regime": words[1]}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--on", default="local", help="a site, such as htcondor")
parser.add_argument("--connect", help="`attach` reaches HTCondor's workers through condor_ssh_to_job")
args = parser.parse_args()

with drover.Pool(on=args.on, connect=args.connect, workers=2, file="sim", name="lyapunov") as pool:
    futures = [pool.submit(simulate, alpha=alpha, seed=seed) for alpha in (3.2, 3.5, 3.7, 4.0) for seed in (1, 2, 3)]
    for future in futures:
        future.result()

table = drover.results("lyapunov").to_pandas()
table.to_csv("lyapunov.csv", index=False)
print(table.groupby(["alpha", "regime"], as_index=False)["exponent"].mean().round(2).to_string(index=False))
