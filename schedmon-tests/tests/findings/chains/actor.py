"""Small services and clients for the tests of chains: actor.py NAME ROLE ARGUMENT...

An address is a port, HOST:PORT or the path of a Unix socket. A server takes a free port for 0.
Each actor prints a line once it is ready, and a server's is its address.
"""

import asyncio
import fcntl
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def name_thread(name: str) -> None:
    Path("/proc/thread-self/comm").write_text(name)


def say(line: object) -> None:
    print(line, flush=True)


def work(millis: str) -> None:
    """Uses this much CPU time."""
    end = time.thread_time() + float(millis) / 1000
    while time.thread_time() < end:
        pass


def locate(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    host, _, port = address.rpartition(":")
    if port.isdigit():
        return socket.AF_INET, (host or "127.0.0.1", int(port))
    return socket.AF_UNIX, address


def connect(address: str) -> socket.socket:
    family, place = locate(address)
    connection = socket.socket(family)
    connection.connect(place)
    return connection


def listen(address: str) -> socket.socket:
    family, place = locate(address)
    listener = socket.create_server(place, family=family)
    say(address if family == socket.AF_UNIX else "{}:{}".format(*listener.getsockname()))
    return listener


def ask(connection: socket.socket, path: str = "/") -> None:
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    reply = b""
    while not reply.endswith(b"ok"):
        reply += connection.recv(4096) or sys.exit("the server hung up")


def serve(address: str, handle: Callable[[], object]) -> None:
    """Gives each connection a thread."""

    def converse(connection: socket.socket) -> None:
        with connection:
            while connection.recv(4096):
                handle()
                connection.sendall(REPLY)

    listener = listen(address)
    while True:
        threading.Thread(target=converse, args=[listener.accept()[0]]).start()


def back_end(address: str, millis: str) -> None:
    serve(address, lambda: work(millis))


def middle_tier(address: str, upstream: str) -> None:
    """A pool's thread asks the back end, while the connection's own waits on a futex."""
    connection, pool = connect(upstream), ThreadPoolExecutor(1)
    serve(address, lambda: pool.submit(ask, connection).result())


def event_loop(address: str) -> None:
    """Answers /slow after a timer, and anything else at once."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while request := await reader.read(4096):
            await asyncio.sleep(0.3 if b"/slow" in request else 0)
            writer.write(REPLY)

    async def run() -> None:
        server = await asyncio.start_server(converse, sock=listen(address))
        await server.serve_forever()

    asyncio.run(run())


def client(address: str, path: str, work_millis: str, pause_millis: str) -> None:
    connection = connect(address)
    say("ready")
    while True:
        work(work_millis)
        ask(connection, path)
        time.sleep(float(pause_millis) / 1000)


def stopwatch(address: str, path: str) -> None:
    """Makes as many requests as each line of its input says, and prints how long they took."""
    connection = connect(address)
    say("ready")
    for count in sys.stdin:
        total = 0.0
        for _ in range(int(count)):
            start = time.monotonic()
            ask(connection, path)
            total += time.monotonic() - start
            time.sleep(0.02)
        say(total)


def redis_client(address: str) -> None:
    connection = connect(address)
    say("ready")
    while True:
        work("3")
        connection.sendall(b"PING\r\n")
        connection.recv(4096)
        time.sleep(0.02)


def pipe_writer(path: str, work_millis: str, size: str) -> None:
    say("ready")
    with open(path, "wb", buffering=0) as pipe:
        while True:
            work(work_millis)
            pipe.write(bytes(int(size)))
            time.sleep(float(work_millis) / 200)


def pipe_reader(path: str, work_millis: str) -> None:
    os.mkfifo(path)
    say("ready")
    with open(path, "rb", buffering=0) as pipe:
        while pipe.read(1 << 16):
            work(work_millis)
            time.sleep(float(work_millis) / 200)


def socket_reader(address: str, work_millis: str) -> None:
    """Takes in a stream, and never answers."""
    connection, _ = listen(address).accept()
    while connection.recv(1 << 20):
        work(work_millis)
        time.sleep(float(work_millis) / 200)


def socket_writer(address: str) -> None:
    connection = connect(address)
    say("ready")
    while True:
        connection.sendall(bytes(1 << 20))


def parent(procs: str, work_millis: str) -> None:
    """Waits for one child after another. Each joins a cgroup, through the file `procs`."""
    say("ready")
    while True:
        if os.fork() == 0:
            name_thread("child")
            Path(procs).write_text("0")
            work(work_millis)
            os._exit(0)
        os.wait()
        time.sleep(0.02)


def overwriter(path: str, size: str) -> None:
    """The kernel holds the inode's lock for the whole of each write."""
    file, data = os.open(path, os.O_WRONLY | os.O_CREAT), bytes(int(size))
    say("ready")
    while True:
        os.pwrite(file, data, 0)
        time.sleep(0.005)


def pool() -> None:
    jobs: queue.SimpleQueue[None] = queue.SimpleQueue()

    def take_jobs() -> None:
        name_thread("pool")
        while True:
            jobs.get()

    for _ in range(4):
        threading.Thread(target=take_jobs).start()
    say("ready")
    while True:
        work("3")
        jobs.put(None)
        time.sleep(0.02)


def file_lock(path: str, work_millis: str) -> None:
    with open(path, "w") as file:
        say("ready")
        while True:
            fcntl.flock(file, fcntl.LOCK_EX)
            work(work_millis)
            fcntl.flock(file, fcntl.LOCK_UN)
            time.sleep(0.02)


def transactions(work_millis: str) -> None:
    """Holds a row's lock while it works."""
    command = ["psql", "--quiet", "--no-align", "--tuples-only", "--no-psqlrc"]
    psql = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert psql.stdin
    assert psql.stdout
    say("ready")
    while True:
        psql.stdin.write(b"BEGIN; UPDATE pgbench_branches SET bbalance = 1 RETURNING 1;\n")
        psql.stdout.readline()
        work(work_millis)
        psql.stdin.write(b"COMMIT; SELECT 1;\n")
        psql.stdout.readline()
        time.sleep(0.02)


name_thread(sys.argv[1])
globals()[sys.argv[2]](*sys.argv[3:])
