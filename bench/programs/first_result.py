"""python first_result.py drover|executor prints the milliseconds from the import to a first result."""

import sys
import time

started = time.perf_counter()
if sys.argv[1] == "drover":
    from drover import Pool
else:
    from concurrent.futures import ProcessPoolExecutor as Pool

with Pool(2) as pool:
    assert pool.submit(pow, 2, 5).result() == 32
    print(1000 * (time.perf_counter() - started))
