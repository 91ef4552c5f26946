"""The floor for Pipeyard's shape: three processes that pass bytes over ZeroMQ, and do nothing else.

relay.py ADDRESS front | router | back COMMAND...
"""

import os
import subprocess
import sys

import zmq


def route(socket):
    while True:
        sender, data = socket.recv(), socket.recv()
        socket.send(b"back" if sender == b"front" else b"front", zmq.SNDMORE)
        socket.send(data)


def pump(socket, source, sink):
    watched = [(socket, int(zmq.POLLIN)), (source, int(zmq.POLLIN))]
    while True:
        for ready, _ in zmq.zmq_poll(watched):
            if ready is socket:
                os.write(sink, socket.recv())
            elif data := os.read(source, 1 << 16):
                socket.send(data)
            else:
                return


def main(address, role, *command):
    socket = zmq.Context().socket(zmq.ROUTER if role == "router" else zmq.DEALER)
    if role == "router":
        socket.bind(address)
        return route(socket)
    socket.routing_id, socket.linger = role.encode(), 0
    monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
    socket.connect(address)
    monitor.recv_multipart()
    if role == "front":
        return pump(socket, 0, 1)
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print("ready", flush=True)
    return pump(socket, server.stdout.fileno(), server.stdin.fileno())


if __name__ == "__main__":
    main(*sys.argv[1:])
