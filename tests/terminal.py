"""Run a program on a terminal, and type to it."""

import fcntl
import os
import re
import select
import shlex
import subprocess
import termios
import time

from harness import wait_until

CTRL_A, CTRL_C, CTRL_D, BACKSPACE, UP = "\x01", "\x03", "\x04", "\x7f", "\x1b[A"


def wait_for_editor(device):
    """The editor draws its prompt just before it stops the terminal from echoing keys."""
    wait_until(lambda: not termios.tcgetattr(device)[3] & termios.ICANON)


class Terminal:
    def __init__(self, command):
        self.screen, device = os.openpty()
        termios.tcsetwinsize(device, (24, 200))
        self.unread = b""
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=device,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(device)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def read(self):
        assert select.select([self.screen], [], [], 30)[0], self.unread[-500:]
        # These only turn the marking of pastes on and off.
        self.unread = re.sub(rb"\x1b\[\?2004[hl]", b"", self.unread + os.read(self.screen, 65536))

    def until(self, text):
        """All that is shown before `text` next appears."""
        while text.encode() not in self.unread:
            self.read()
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def prompt(self):
        """Waits until the editor reads keys."""
        shown = self.until("\n> ")
        wait_for_editor(self.screen)
        time.sleep(0.1)
        return shown

    def say(self, keys):
        self.type(keys + "\r")
        return self.prompt().partition("\r\n")[2].split("\r\n[prompt")[0]


class Tmux:
    """A program in a window of a private tmux, whose screen is read as a user would see it."""

    def __init__(self, command, folder, columns=80):
        self.words = ["tmux", "-u", "-f", os.devnull, "-S", "tmux.socket"]
        self.folder = folder
        program = f"trap : INT; {shlex.join(map(str, command))}; echo exit status $?; cat"
        self.run("new-session", "-d", "-x", columns, "-y", 50, "sh", "-c", program)

    def run(self, *words, input=""):
        done = subprocess.run(
            [*self.words, *map(str, words)],
            cwd=self.folder,
            env=os.environ | {"LC_ALL": "C.UTF-8"},
            input=input.encode(),
            capture_output=True,
            check=True,
            timeout=30,
        )
        return done.stdout.decode()

    def close(self):
        self.run("kill-server")

    def lines(self):
        """The screen and what has scrolled off it, down to the last line that is not blank."""
        return self.run("capture-pane", "-p", "-S", "-").rstrip("\n").split("\n")

    def wait_for(self, last_line, after=0):
        """The lines, once there are more than `after` and they end with that one."""
        lines = []

        def has_come():
            lines[:] = self.lines()
            return len(lines) > after and lines[-1] == last_line

        try:
            wait_until(has_come)
        except AssertionError:
            raise AssertionError("\n".join([f"no {last_line!r} after:", *lines])) from None
        return lines

    def wait_for_editor(self):
        name = self.run("display-message", "-p", "#{pane_tty}").strip()
        device = os.open(name, os.O_RDONLY | os.O_NOCTTY)
        try:
            wait_for_editor(device)
        finally:
            os.close(device)

    def press(self, *keys):
        self.wait_for_editor()
        self.run("send-keys", *keys)

    def paste(self, text, marked=True):
        self.wait_for_editor()
        self.run("load-buffer", "-", input=text)
        # Without -r, each line break is sent as Enter.
        self.run("paste-buffer", *(["-p"] if marked else []), *(["-r"] if "\r" in text else []))

    def say(self, text="", prompt=">"):
        """Types a line. Returns those that are shown before the next prompt, but for the rates."""
        before = len(self.lines())
        self.press("-l", text + "\r")
        shown = self.wait_for(prompt, before)[before:-1]
        return [line for line in shown if line and not line.startswith("[prompt")]
