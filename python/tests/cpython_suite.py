"""Puts the pool through CPython's own tests of executors, from where Debian's libpython3.11-testsuite installs them."""

import unittest

from test import test_concurrent_futures as cpython

import drover


class WithPool(cpython.ExecutorMixin):
    executor_type = drover.Pool
    worker_count = 3

    def setUp(self):
        super().setUp()
        # Some of the tests expect a short call to end before a sleep does, so the runners are started first.
        if not self.executor_kwargs:
            self.executor.broadcast(cpython.mul, 1, 1, scope="runner", timeout=120)


class Executor(WithPool, cpython.ExecutorTest, cpython.BaseTestCase):
    pass


class Wait(WithPool, cpython.WaitTests, cpython.BaseTestCase):
    pass


class AsCompleted(WithPool, cpython.AsCompletedTests, cpython.BaseTestCase):
    pass


class Initializer(cpython.InitializerMixin, WithPool, cpython.BaseTestCase):
    pass


class Shutdown(WithPool, cpython.ExecutorShutdownTest, cpython.BaseTestCase):
    # These three start scripts that import their executor from concurrent.futures. test_executor.py covers the exit.
    test_interpreter_shutdown = test_submit_after_interpreter_shutdown = test_hang_gh83386 = None


class Chunks(WithPool, cpython.BaseTestCase):
    test_map_chunksize = cpython.ProcessPoolExecutorTest.test_map_chunksize


if __name__ == "__main__":
    unittest.main()
