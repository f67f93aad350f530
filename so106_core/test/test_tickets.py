"""Corners of admission. so106_lab's test_command_life.py has the whole life of a command."""

from so106_core.interface.tickets import Admission, Result, Ticket


def test_a_stream_for_the_arm_does_not_crowd_out_the_result_of_a_grip():
    arm = Admission()
    jaws = Admission(arm.results)
    jaws.accept(Ticket("target_joint@grip", 0.0))
    jaws.end("done")
    for step in range(100):
        arm.accept(arm.issue("target_joint", step / 1000))
    assert Result("target_joint@grip", "done") in arm.results


def test_a_stamp_that_was_ahead_does_not_outdate_what_was_sent_during_a_pause():
    admission = Admission()
    admission.notice(0.0)
    admission.notice(0.3)
    assert admission.date(0.3, stamp_s=0.2, posted_s=0.01) == 0.01
