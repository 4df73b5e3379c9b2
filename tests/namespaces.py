"""Two network namespaces joined by a link, for servers that must not listen on a real network."""

import os
import shutil
import subprocess
from contextlib import contextmanager

NEAR, FAR = "10.77.0.1", "10.77.0.2"


def available():
    """Return whether this user may make namespaces."""
    tools = all(map(shutil.which, ("ip", "tc", "unshare")))
    return tools and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


@contextmanager
def joined(rate=None):
    """Yield the words that run a command at NEAR, and at FAR. `rate` shapes both directions: `20mbit`."""
    names = [f"perfcast-{os.getpid()}-{side}" for side in ("near", "far")]
    prefixes = [["ip", "netns", "exec", name] for name in names]
    steps = [f"ip netns add {name}" for name in names]
    steps.append(f"ip link add v0 netns {names[0]} type veth peer name v0 netns {names[1]}")
    for name, address in zip(names, (NEAR, FAR), strict=True):
        steps += [
            f"ip -n {name} {step}"
            for step in (f"addr add {address}/24 dev v0", "link set v0 up", "link set lo up")
        ]
        if rate:
            steps.append(f"tc -n {name} qdisc add dev v0 root tbf rate {rate} burst 32kb latency 400ms")
    try:
        for step in steps:
            subprocess.run(step.split(), check=True)
        yield prefixes
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)
