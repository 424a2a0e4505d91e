"""Writes four files of simulated collisions to data/. Some of them lie in a peak at a mass of 91."""

from pathlib import Path

import numpy as np

EVENTS = 200_000

Path("data").mkdir(exist_ok=True)
for seed in range(4):
    random = np.random.RandomState(seed)
    is_signal = random.uniform(size=EVENTS) < 0.02
    mass = np.where(is_signal, random.normal(91, 2, EVENTS), 50 + random.exponential(30, EVENTS))
    momentum = random.exponential(np.where(is_signal, 40, 10))
    np.save(f"data/events{seed}.npy", np.rec.fromarrays([mass, momentum], names=["mass", "momentum"]))
