"""python peers.py drover|executor|dask|parsl|ray many|submit|single|arrays COUNT

Each has two worker processes on loopback, and its clock starts once they are up. It prints as common.mjs does.
"""

import collections
import os
import statistics
import sys
import time


def identity(x):
    return x


def move_arrays(submit, count):
    """Four arrays of 4 MiB are under way at a time."""
    import numpy

    array = numpy.random.default_rng(1).random(2**19)
    under_way = collections.deque()
    for number in range(count + 4):
        if number >= 4:
            result = under_way.popleft().result()
            assert result[0] == number - 4 and (result[1::512] == array[1::512]).all()
        if number < count:
            sent = array.copy()
            sent[0] = number
            under_way.append(submit(sent))


def measure(many, single, submit=None):
    mode, inputs = sys.argv[2], list(range(int(sys.argv[3])))
    assert many([-1, -2]) == [-1, -2]
    work = {
        "many": many,
        "submit": lambda batch: [future.result() for future in [submit(x) for x in batch]],
        "single": single,
        "arrays": lambda batch: move_arrays(submit, len(batch)) or batch,
    }[mode]
    if mode == "arrays":
        move_arrays(submit, 8)
    times = []
    for batch in inputs if mode == "single" else [inputs]:
        started = time.perf_counter()
        assert work(batch) == batch
        times.append(time.perf_counter() - started)
    print(1000 * statistics.median(times))


def measure_executor(pool):
    measure(
        lambda inputs: list(pool.map(identity, inputs)),
        lambda x: pool.submit(identity, x).result(),
        lambda x: pool.submit(identity, x),
    )


def drover():
    """It also prints the coordinator's peak memory in MB."""
    import drover

    with drover.Pool(2) as pool:
        measure_executor(pool)
        with open(f"/proc/{pool._session.connection._child.pid}/status") as status:
            print(next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM")))


def executor():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as pool:
        measure_executor(pool)


def ray():
    os.environ.update(RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0", GRPC_VERBOSITY="NONE")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    from ray._private.node import Node

    # Even with no dashboard and no usage statistics, this server asks the clouds' metadata addresses where it runs.
    Node.start_api_server = lambda *_, **__: None
    ray.init(num_cpus=2, include_dashboard=False, logging_level=50, _node_ip_address="127.0.0.1")
    call = ray.remote(identity)
    measure(lambda inputs: ray.get([call.remote(x) for x in inputs]), lambda x: ray.get(call.remote(x)))
    ray.shutdown()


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
    {"drover": drover, "executor": executor, "dask": dask, "parsl": parsl, "ray": ray}[sys.argv[1]]()
