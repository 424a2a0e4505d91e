"""Finds each odd p for which 2**p - 1 is prime. A long test stops now and then, and goes on in any slot."""

import argparse
from functools import cached_property

import drover


def generate_odd_primes(limit):
    for number in range(3, limit, 2):
        if all(number % divisor for divisor in range(3, int(number**0.5) + 1, 2)):
            yield number


class Tester:
    def __init__(self, factor_limit, steps_per_attempt):
        self.factor_limit = factor_limit
        self.steps_per_attempt = steps_per_attempt

    @cached_property
    def factors(self):
        """Each runner builds this table in its first call, and keeps it for the others."""
        return list(generate_odd_primes(self.factor_limit))

    def __call__(self, p):
        context = drover.context()
        mersenne = 2**p - 1
        if context.resumed is None and any(mersenne % factor == 0 for factor in self.factors if factor < mersenne):
            return False
        # This is the Lucas-Lehmer test, which takes p - 2 steps.
        first, residue = context.resumed or (0, 4)
        for step in range(first, p - 2):
            if step == first + self.steps_per_attempt:
                return context.suspend((step, residue))
            residue = (residue * residue - 2) % mersenne
        return residue == 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--below", type=int, default=1300, help="the limit of p")
parser.add_argument("--steps", type=int, default=500, help="the steps of a test after which it stops")
parser.add_argument("--on", default="local", help="a site, such as pbs")
args = parser.parse_args()
if args.below < 4 or args.steps < 1:
    parser.error("--below must be at least 4, and --steps at least 1")

tester = Tester(factor_limit=50_000, steps_per_attempt=args.steps)
primes = []
with drover.Pool(on=args.on, workers=2) as pool:
    for record in pool.stream(tester, generate_odd_primes(args.below)):
        if record.exception:
            raise record.exception
        if record.result:
            primes.append(record)

primes.sort(key=lambda record: record.input)
print(*(record.input for record in primes))
print(f"2**{primes[-1].input} - 1 took {primes[-1].attempts} attempts")
