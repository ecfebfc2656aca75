"""Runs a command as two workers, inside a network namespace that has only a loopback.

Workers listen on every interface, so call this through `unshare --map-root-user --net`. With
`--kill_after=FILE`, worker 1 is killed once that file exists. Prints the exit statuses and errors.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time

SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49
CLUSTER = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}


def start(command, index):
    config = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": index}})
    own = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment = {**own, "TF_CONFIG": config}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def main(command):
    assert "lo" in dict(socket.if_nameindex()).values()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
    signal_file = command.pop(0).split("=")[1] if command[0].startswith("--kill_after") else None
    workers = [start(command, index) for index in range(2)]
    try:
        while signal_file and workers[1].poll() is None:
            if os.path.exists(signal_file):
                workers[1].kill()
            time.sleep(0.002)
        errors = [worker.communicate(timeout=300)[1] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    print(json.dumps([[w.returncode, error] for w, error in zip(workers, errors, strict=True)]))


if __name__ == "__main__":
    main(sys.argv[1:])
