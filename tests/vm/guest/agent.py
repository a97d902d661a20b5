"""The host's way into a guest with no network: it runs commands, and passes on the service's health."""

import json
import subprocess
import threading
from pathlib import Path

import msgpack
import zmq

PORTS = Path("/dev/virtio-ports")


def relay_health(port):
    socket = zmq.Context().socket(zmq.SUB)
    socket.subscribe("health")
    socket.connect("tcp://127.0.0.1:5555")
    while True:
        print(json.dumps(msgpack.unpackb(socket.recv_multipart()[1])), file=port, flush=True)


with (PORTS / "health").open("w") as health, (PORTS / "commands").open("r+b", buffering=0) as commands:
    threading.Thread(target=relay_health, args=[health], daemon=True).start()
    for line in commands:
        status, output = subprocess.getstatusoutput(json.loads(line))
        reply = json.dumps([status, output]).encode() + b"\n"
        while reply:  # the port takes 32 KiB at a time
            reply = reply[commands.write(reply) :]
