"""Fits a decay rate to noisy data, for each row of a table.

    drover run -k --function fit.py:fit --setup-args '{"points": 500}' --table params.csv --format csv
"""
import numpy as np


def setup(args):
    return np.linspace(0, 1, args["points"])


def fit(row, context):
    times = context.state
    noise = np.random.default_rng(int(row["seed"])).normal(0, 0.01, times.size)
    slope, _ = np.polyfit(times, np.log(np.exp(-float(row["rate"]) * times) + noise), 1)
    return {"estimate": np.round(-slope, 3), "points": times.size}
