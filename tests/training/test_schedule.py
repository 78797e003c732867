import signal
import subprocess
import sys
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from geoseg.training import schedule


@pytest.mark.parametrize(("validation_seconds", "validations"), [(1, 10), (20, 3)])
def test_the_schedule_and_its_validations_fit_the_minutes(
    monkeypatch, validation_seconds, validations
):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(schedule.ActiveClock, "read_seconds", lambda self: clock.now)
    plan, rates, done = schedule.Schedule(10, None, schedule.Position()), [], 0
    while plan.at.mark < schedule.VALIDATIONS:
        rates.append(plan.rate_factor())
        clock.now += 0.5
        if plan.advance():
            with plan.validating():
                clock.now += validation_seconds
            done += 1
    assert clock.now == pytest.approx(600, abs=1)
    assert done in (validations, validations + 1)
    assert rates[0] > 0 and max(rates) > 0.99 and rates[-1] < 1e-3
    assert all(later <= earlier for earlier, later in pairwise(rates[100:]))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_waiting_spends_the_budget_and_suspension_does_not():
    script = """
import time
from geoseg.training.schedule import Position, Schedule
schedule = Schedule(1 / 60, None, Position())
print(flush=True)
input()
schedule.advance()
print(schedule.progress < 1)
time.sleep(1.5)
schedule.advance()
print(schedule.progress == 1)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.2)
        process.send_signal(signal.SIGCONT)
        assert process.communicate("\n")[0].split() == ["True", "True"]
