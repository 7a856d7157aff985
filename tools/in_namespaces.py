#!/usr/bin/env python3
"""Runs the ranks of an MPICH job as if on separate hosts, with a delay between them. It needs root.

    in_namespaces.py --ranks 2 --delay 1 build/suri bench --mpi MODEL

Rank 0 stays in this network namespace, so that its server can be reached. Each other rank gets its
own, and its own host name. All are plugged into a switch that this program plays, since not every
kernel can delay packets. SIGUSR1 unplugs the last rank.
"""

import argparse
import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import threading
import time
from collections import deque

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002
# Large frames keep the switch's share of the processor small.
MTU = 65000
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]


def address_of(rank: int) -> bytes:
    return bytes([2, 0, 0, 0, 0, rank + 1])


def new_host(rank: int) -> int:
    """The id of a process that holds a rank's namespaces."""
    script = f"hostname host{rank}; ip link set lo up; echo; exec sleep infinity"
    command = [*DIES_WITH_US, "unshare", "--net", "--uts", "sh", "-c", script]
    holder = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert holder.stdout
    holder.stdout.readline()
    return holder.pid


def plug_in(rank: int, device: str) -> tuple[int, list[str]]:
    """The switch's end of a rank's cable, and the words that start a command on its host."""
    port = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH22x", device.encode(), TAP_WITHOUT_HEADER))
    enter = []
    if rank > 0:
        host = str(new_host(rank))
        subprocess.run(["ip", "link", "set", device, "netns", host], check=True)
        enter = ["nsenter", "--target", host, "--net", "--uts"]
    subnet = f"10.{200 + os.getpid() // 256 % 50}.{os.getpid() % 256}"
    for words in (
        f"address add {subnet}.{rank + 1}/24 dev {device}",
        f"link set {device} address {address_of(rank).hex(':')} mtu {MTU} up",
    ):
        subprocess.run([*enter, "ip", *words.split()], check=True)
    # UCX reads /sys, which shows the devices of the namespace that mounted it.
    own_sys = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "-"]
    return port, enter + own_sys if rank > 0 else []


def switch(ports: list[int], delay: float, unplugged: threading.Event) -> None:
    held: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        for port in select.select(ports, [], [], patience)[0]:
            held.append((time.monotonic() + delay, port, os.read(port, MTU + 100)))
        while held and held[0][0] <= time.monotonic():
            _, source, frame = held.popleft()
            for rank, port in enumerate(ports):
                is_for_it = frame[0] & 1 or frame[:6] == address_of(rank)
                is_cut = unplugged.is_set() and ports[-1] in (source, port)
                if port != source and is_for_it and not is_cut:
                    os.write(port, frame)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--delay", type=float, default=0, help="milliseconds, each way")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()

    device = f"suri{os.getpid()}"
    # Rank 0's device comes last, as it keeps the name that the others take away with them.
    cables = [plug_in(rank, device) for rank in reversed(range(arguments.ranks))][::-1]
    unplugged = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: unplugged.set())
    wiring = ([port for port, _ in cables], arguments.delay / 1000, unplugged)
    threading.Thread(target=switch, args=wiring, daemon=True).start()

    ranks = [word for _, enter in cables for word in (":", "-n", "1", *enter, *arguments.command)]
    only_tcp = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp", "UCX_NET_DEVICES": device}
    return subprocess.call([*DIES_WITH_US, "mpiexec.mpich", *ranks[1:]], env=os.environ | only_tcp)


if __name__ == "__main__":
    sys.exit(main())
