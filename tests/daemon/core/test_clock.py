import shutil
import subprocess
from types import SimpleNamespace

import pytest

from daemon.core.clock import Clock, Timex

TIME_OK, TIME_ERROR = 0, 5


@pytest.mark.parametrize(
    ("state", "maxerror", "synced"),
    [(TIME_OK, 500, True), (TIME_ERROR, 500, True), (TIME_ERROR, 16_000_000, False), (-1, 0, False)],
)
def test_the_clock_is_judged_by_the_kernels_bound_on_its_error(state, maxerror, synced):
    def adjtimex(timex):
        timex.contents.maxerror = maxerror
        return state

    clock = Clock()
    clock._libc = SimpleNamespace(adjtimex=adjtimex)
    clock.refresh()
    assert clock.synced == synced


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_the_struct_agrees_with_the_systems_header():
    source = f"""#include <stddef.h>
#include <sys/timex.h>
_Static_assert(offsetof(struct timex, maxerror) == {Timex.maxerror.offset}, "offset");
_Static_assert(sizeof(struct timex) <= {Timex.rest.size}, "size");"""
    subprocess.run(["gcc", "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)
