"""What the other tests take for granted of Wine."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.windows


def test_a_program_starts_wherever_linux_puts_its_heap(tmp_path):
    # Without Wine's preloader, a heap of this size covers an address that Wine needs in one start
    # of twenty. Wine claims that address first, and then stops at a prefix that it cannot enter.
    environment = os.environ | {
        "GLIBC_TUNABLES": f"glibc.malloc.top_pad={2**26}",
        "WINEDEBUG": "-all",
        "WINEPREFIX": str(tmp_path / "absent/absent"),
    }
    for _ in range(100):
        done = subprocess.run(["wine", "cmd"], env=environment, capture_output=True, timeout=60)
        assert b"absent/absent" in done.stderr, "is wine64-preloader installed?"
