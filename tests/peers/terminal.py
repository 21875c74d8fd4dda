"""Types Ctrl-C at a child of `keystile run` on a real terminal, and prints what the child counted.

Usage, in the policy's folder: terminal.py KEYSTILE
"""

import os
import pty
import signal
import sys

# It takes each SIGINT as it arrives, so that two are not merged into one. The SIGUSR1 that ends it
# goes through `keystile run`, behind any SIGINT that was wrongly passed on.
CHILD = """
import signal
wanted = {signal.SIGINT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("waiting", flush=True)
count = 0
while signal.sigwait(wanted) == signal.SIGINT:
    count += 1
    print("interrupted", flush=True)
print(f"interrupts={count};", flush=True)
"""


def read_until(terminal, marker):
    text = b""
    while marker not in text:
        text += os.read(terminal, 4096)
    return text.decode()


pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ["KEYSTILE_LOG_LEVEL"] = "error"
    run = ["keystile", "run", "-c", "keystile.toml", "--", sys.executable, "-c", CHILD]
    os.execv(sys.argv[1], run)

read_until(terminal, b"waiting")
# While `run` is stopped, only the terminal can deliver the first one.
os.kill(pid, signal.SIGSTOP)
os.write(terminal, b"\x03")
read_until(terminal, b"interrupted")
os.kill(pid, signal.SIGCONT)
os.kill(pid, signal.SIGUSR1)
print(read_until(terminal, b";"))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
