"""Hosts with slow links on one machine: network namespaces, joined by a bridge in one more."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import install
from processes import BenchError, Command, Word, run

INTERFACE = "eth0"
# A full frame of 1,514 bytes carries 1,448 of a TCP stream, and the shaper counts them all.
BYTES_PER_SECOND = 1e9 / 8 * 1448 / 1514
_SHAPER = "root tbf rate 1gbit burst 256kb latency 10ms"


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    @property
    def enter(self) -> list[Word]:
        """The words that make a command run on this host."""
        return ["ip", "netns", "exec", self.namespace]

    def received_bytes(self) -> int:
        """All that has come over its link."""
        counter = f"/sys/class/net/{INTERFACE}/statistics/rx_bytes"
        return int(run(Command([*self.enter, "cat", counter])).output)


@contextlib.contextmanager
def gigabit_hosts(count: int) -> Iterator[list[Host]]:
    """Each has 1 Gbit/s in each direction, and no route to anything but the others."""
    if os.geteuid() != 0:
        raise BenchError("the links benchmark makes network namespaces, which needs root")
    install.debian("iproute2")
    prefix = f"spmd-bench-{os.getpid()}"
    switch = f"{prefix}-switch"
    hosts = [Host(f"{prefix}-{number}", f"10.213.0.{number}") for number in range(1, count + 1)]

    with contextlib.ExitStack() as cleanup:
        for namespace in [switch, *(host.namespace for host in hosts)]:
            _do(f"ip netns add {namespace}")
            cleanup.callback(_do, f"ip netns delete {namespace}")
        _do(f"ip -n {switch} link add name switch up type bridge")
        for number, host in enumerate(hosts):
            name, port = host.namespace, f"port{number}"
            _do(f"ip -n {switch} link add {port} type veth peer name {INTERFACE} netns {name}")
            _do(f"ip -n {switch} link set {port} master switch up")
            _do(f"ip -n {name} address add {host.address}/24 dev {INTERFACE}")
            _do(f"ip -n {name} link set {INTERFACE} up")
            _do(f"ip -n {name} link set lo up")
            _do(f"tc -n {name} qdisc add dev {INTERFACE} {_SHAPER}")
            _do(f"tc -n {switch} qdisc add dev {port} {_SHAPER}")
        yield hosts


def _do(line: str) -> None:
    run(Command(line.split()))
