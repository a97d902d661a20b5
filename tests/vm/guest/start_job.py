"""Starts a job, which makes the service write, and prints its id."""

import msgpack
import zmq

socket = zmq.Context().socket(zmq.REQ)
socket.connect("tcp://127.0.0.1:5556")
socket.send(msgpack.packb({"op": "start_job"}))
print(msgpack.unpackb(socket.recv())["result"]["job"])
