import sys

import numpy as np


def norm(n):
    return int(np.arange(int(n)).sum())


if __name__ == "__main__":
    print(norm(sys.argv[1]))
