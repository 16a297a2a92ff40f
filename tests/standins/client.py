"""Every stand-in command. It imports only what is built in, so that it starts in a few milliseconds."""

import _socket
import marshal
import os
import sys

command = os.path.basename(sys.argv[0])
reads_script = command == "bsub" or (command == "qsub" and not any(map(os.path.isfile, sys.argv[1:][-1:])))
request = [command, sys.argv[1:], dict(os.environ), os.getcwd(), sys.stdin.buffer.read() if reads_script else b""]
# By a relative path, since the path of a socket is limited to 108 bytes.
os.chdir(os.path.dirname(os.path.realpath(sys.argv[0])))
connection = _socket.socket(_socket.AF_UNIX)
connection.connect("../socket")
connection.sendall(marshal.dumps(request))
connection.shutdown(_socket.SHUT_WR)
status, stdout, stderr = marshal.loads(b"".join(iter(lambda: connection.recv(65536), b"")))
sys.stdout.buffer.write(os.fsencode(stdout))
sys.stderr.buffer.write(os.fsencode(stderr))
sys.exit(status)
