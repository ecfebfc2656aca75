"""Runs a script as two workers, inside a network namespace that has only a loopback.

Workers listen on every interface, so call this through `unshare --map-root-user --net`. With
`--kill_after=FILE`, worker 1 is killed once that file exists. Prints the exit statuses and errors.
"""

import fcntl
import json
import os
import runpy
import signal
import socket
import struct
import sys
import tempfile
import time

from official_bert.process import import_tensorflow_quietly

SIOCSIFFLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49
CLUSTER = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}
PATIENCE_SECONDS = 300


def start(command, index, errors):
    """Gives the worker's process id. The worker itself leaves through `SystemExit`."""
    if process_id := os.fork():
        return process_id
    signal.alarm(PATIENCE_SECONDS)
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": CLUSTER, "task": task})
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(errors.fileno(), 2)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
    sys.exit("The script gave no exit status.")


def is_running(process_id):
    return not os.waitid(os.P_PID, process_id, os.WEXITED | os.WNOHANG | os.WNOWAIT)


def end_of(process_id, errors):
    status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    errors.seek(0)
    return status, errors.read()


def main(command):
    assert "lo" in dict(socket.if_nameindex()).values()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
    for name in [name for name in os.environ if "proxy" in name.lower()]:
        del os.environ[name]
    signal_file = command.pop(0).split("=")[1] if command[0].startswith("--kill_after") else None
    import_tensorflow_quietly()  # once for both. It starts no thread until its first op
    logs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
    workers = [start(command, index, errors) for index, errors in enumerate(logs)]
    while signal_file and is_running(workers[1]):
        if os.path.exists(signal_file):
            os.kill(workers[1], signal.SIGKILL)
        time.sleep(0.002)
    print(json.dumps(list(map(end_of, workers, logs))))


if __name__ == "__main__":
    main(sys.argv[1:])
