"""The options of pools and calls. `npx vitest run reference -u` writes this file from the tables in src/options."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Literal, TypedDict


class SiteOptions(TypedDict, total=False):
    """These options say where a pool's workers run. A duration is a number of seconds, or text such as "1h30m"."""

    on: str | Sequence[str]
    """local (default), slurm, htcondor, pbs, torque, lsf, sge, ssh:HOST,HOST, docker:IMAGE,
    kubernetes:IMAGE, allocation, or a site in drover.toml."""
    workers: int
    """Most pilots per site (default 1 local, 1 for each SSH host, 4 on a cluster)."""
    slots: int | str
    """Tasks at once per worker: 4, 200%, -1 (default: all CPUs; 1 on a cluster)."""
    walltime: float | str | timedelta
    """Each pilot's time limit (default 1h, or none for a pod; a bare number is seconds)."""
    grace: float | str | timedelta
    """Ask tasks to stop this long before the walltime."""
    queue: str
    """Queue or partition; on HTCondor, the schedd; on Kubernetes, the namespace."""
    account: str
    """Account to charge; on Kubernetes, the service account."""
    submit_arg: str | Sequence[str]
    """One more argument for sbatch, qsub, bsub, condor_submit, kubectl or docker run."""
    submit_file: str | PathLike[str]
    """Your own job script, submit description or pod template, as the base."""
    submit_host: str
    """Run the batch system's commands there, over SSH."""
    setup: str
    """Runs once per pilot; its variables reach tasks."""
    nodes: int
    """Nodes per pilot, with a worker on each."""
    shared_resource: Mapping[str, float] | str | Sequence[str]
    """How much of a named resource all workers have between them."""
    launcher: str
    """What starts a program on every node, or on the node {host}."""
    node: str | PathLike[str]
    """The Node that workers use."""
    send_node: bool
    """Send Node along with each pilot."""
    ssh_arg: str | Sequence[str]
    """One more argument for ssh."""
    fallback: str | Sequence[str]
    """Use this site when pilots stay queued or the site fails."""
    fallback_after: float | str | timedelta
    """How long pilots may stay queued (default 2m)."""
    tasks_per_worker: int
    """Replace a worker after this many tasks."""
    idle_timeout: float | str | timedelta
    """Release a pilot that is idle this long (default 30s)."""
    orphan_timeout: float | str | timedelta
    """How long a worker waits for a lost coordinator (default 10m)."""
    heartbeat_timeout: float | str | timedelta
    """Give up a worker that is silent this long (default 1m)."""
    connect: str
    """tcp (default): workers dial in; attach (default for pods): through srun, condor_ssh_to_job or
    kubectl; redis://HOST: both meet there."""
    bind: str
    """Listen for workers only here (also DROVER_BIND)."""
    advertise: str | Sequence[str]
    """Where workers should dial."""
    port: int | str
    """Port, or range of ports, to listen on."""
    script_by: str
    """LSF: give bsub the script on stdin (default), or by its path."""
    parallel_environment: str
    """Grid Engine: for pilots of several slots (default smp, or mpi with nodes)."""
    config: str | PathLike[str]
    """Read this in place of ./drover.toml."""


class TaskOptions(TypedDict, total=False):
    """These options say how calls run. A size is a number of bytes, or text such as "4G"."""

    cpus: float | Callable[..., object]
    """The CPUs that one task needs, or each of its ranks."""
    memory: int | str | Sequence[int | str] | Callable[..., object]
    """The memory that one task needs: 4G; 16G,64G gives more on a retry; auto learns it."""
    gpus: float | Callable[..., object]
    """The GPUs that one task needs; with 0.5, two tasks share one."""
    resource: Mapping[str, float] | str | Sequence[str] | Callable[..., object]
    """What one task needs of a named resource, such as a licence."""
    ranks: int | Callable[..., object]
    """An MPI task of N ranks, whose command starts mpirun or srun."""
    priority: float | Callable[..., object]
    """Higher goes first: among the runs of a pool, or as a column among tasks."""
    site: str | Callable[..., object]
    """Run only on this one of the sites in use."""
    timeout: float | str | timedelta | Callable[..., object]
    """Fail an attempt that takes longer: 90s, 1h30m, 01:30:00."""
    retries: int | Callable[..., object]
    """Attempts after the first (default 0)."""
    env: Mapping[str, str | int | float | None] | Sequence[str] | Callable[..., object]
    """Set or pass on a variable."""
    affinity: Hashable | Callable[..., object]
    """Prefer the slot that last ran this key."""
    retry_delay: float | str | timedelta
    """Wait this long before a retry."""
    delay: float | str | timedelta
    """Start tasks at least this far apart, across all workers: 0.5, 2m."""
    speculate: bool
    """Idle slots repeat the slowest tasks; the first success wins."""
    pin: bool
    """Bind each task to CPUs of its own, within one NUMA node where it fits."""
    pipefail: bool
    """A failed stage fails its pipeline (default)."""
    background: Literal["fail", "wait", "kill"]
    """If a command leaves processes running: fail after 10 s (default), wait, kill."""
    worker: str
    """Run only on this worker."""
    workdir: str | PathLike[str]
    """Where tasks run, with placeholders if you like (default: here)."""
    file: str | PathLike[str] | Sequence[str | PathLike[str]]
    """Send a file or folder, and run each task in a scratch folder."""
    return_: str | Sequence[str]
    """Bring these files back from each task's scratch folder."""
    return_to: str | PathLike[str]
    """Where returned files go (default: the working folder)."""
    discard_files: bool
    """Let a task leave files in its scratch folder although it returns none."""
    container: str
    """Run commands in a container that each worker starts, with the working folder."""
    exec_in: str
    """Run commands in a container that is already running."""
    container_runtime: str
    """docker, podman or apptainer (default: the first found)."""
    container_arg: str | Sequence[str]
    """One more argument for starting or entering the container."""
    python: str | PathLike[str]
    """The interpreter (default python3)."""
    python_env: str | PathLike[str]
    """A conda-pack archive, which each worker unpacks once and makes its calls in."""
    cache_size: int | str
    """The bound on each runner's cache (default 512M)."""
    on_end: str
    """Run this when the run ends, with its summary on stdin."""


# One task can have these options of its own. The others are the same for all the tasks of a run.
PER_TASK: frozenset[str] = frozenset(
    {"cpus", "memory", "gpus", "resource", "ranks", "priority", "site", "timeout", "retries", "env", "affinity"}
)
