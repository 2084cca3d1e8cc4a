"""Lets a test act while a call waits, on a machine of any speed."""

import os
import signal
import sys
import threading
import time
import traceback


def interrupt_in(function):
    """Sends SIGINT once the main thread waits in the function with that qualified name."""
    interval, main = sys.getswitchinterval(), threading.main_thread().ident

    def is_waiting():
        # The thread has no frame between a script's end and the handlers of its exit.
        top = sys._current_frames().get(main)
        frames = traceback.walk_stack(top) if top else ()
        return any(frame.f_code.co_qualname == function for frame, _ in frames)

    def watch():
        while not is_waiting():
            time.sleep(0.01)
        # By then the call has usually stopped spinning, and sleeps.
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)
        sys.setswitchinterval(interval)

    # The watcher then runs only while the main thread has given up the GIL, as it does in a wait.
    sys.setswitchinterval(1000)
    threading.Thread(target=watch, daemon=True).start()


def with_longer_pauses(world, attempt):
    """Calls `attempt(seconds)` with ever more of them, until it gives true on every PE.

    It is for a PE that must be late for a wait whose start it cannot see.
    """
    for seconds in (0.3, 1, 3, 10, 30):
        if all(world.all_gather_bytes("compare outcomes", b"passed" if attempt(seconds) else b"")):
            return
    raise AssertionError("no pause was long enough")
