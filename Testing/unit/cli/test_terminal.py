import io
import sys

from UpperAirwaySegLib.cli.terminal import show_progress


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def report_two_steps(**options):
    with show_progress(**options) as progress:
        progress(0.0, "Looking for cases")
        progress(0.5, "1 of 2: a\x1b[2J")
        progress(1.0, "2 of 2: b")


def test_a_terminal_gets_one_bar_without_control_characters(monkeypatch):
    monkeypatch.setattr(sys, "stderr", FakeTerminal())
    report_two_steps()
    output = sys.stderr.getvalue()
    assert " 50%" in output
    assert "2 of 2: b" in output
    assert "\x1b[2J" not in output
    assert "\n" not in output


def test_a_log_gets_a_line_for_each_step_only_if_requested(capsys):
    report_two_steps()
    assert capsys.readouterr().err == ""
    report_two_steps(log_steps=True)
    assert capsys.readouterr().err.splitlines() == [" 50% 1 of 2: a [2J", "100% 2 of 2: b"]
