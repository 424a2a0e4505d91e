"""python peers.py dask|parsl many|single COUNT. Two worker processes on loopback; it prints as common.mjs does.

The clock starts once the workers are up, which favours these peers.
"""
import os
import statistics
import sys
import time


def identity(x):
    return x


def measure(many, single):
    mode, inputs = sys.argv[2], list(range(int(sys.argv[3])))
    assert many([-1, -2]) == [-1, -2]
    times = []
    for batch in [inputs] if mode == "many" else inputs:
        started = time.perf_counter()
        assert (many if mode == "many" else single)(batch) == batch
        times.append(time.perf_counter() - started)
    print(1000 * statistics.median(times))


def dask():
    from distributed import Client, LocalCluster
    from distributed.comm import inproc

    # Otherwise it asks the kernel for a route to a public address, to learn its own.
    inproc.global_manager._ip = "127.0.0.1"
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", silence_logs=50)
    with LocalCluster(dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}, **options) as cluster:
        with Client(cluster) as client:
            measure(
                lambda inputs: client.gather(client.map(identity, inputs, pure=False)),
                lambda x: client.submit(identity, x, pure=False).result(),
            )


def parsl():
    import parsl
    from parsl.executors import HighThroughputExecutor

    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=2, prefetch_capacity=100, poll_period=1)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, initialize_logging=False)):
        call = parsl.python_app(identity)
        measure(lambda inputs: [future.result() for future in [call(x) for x in inputs]], lambda x: call(x).result())


if __name__ == "__main__":
    {"dask": dask, "parsl": parsl}[sys.argv[1]]()
