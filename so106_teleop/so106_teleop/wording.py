"""The stack's messages, reworded for a person who has buttons and no terminal."""

import re

_REWORDED = {
    r"when it is safe, run `so106 resume` or call resume": "when it is safe, press Resume",
    r"; send it to planner/goal_pose": ". Try Plan to here",
    r"the controller's guard acts: contact": "it is pressing on something",
    r"the controller's guard acts: ": "a safety guard holds it back: ",
    r"the controller is not publishing: .*": "the arm does not answer: is it still running?",
    r"release the marker": "let go of the handle",
    r"^(blocked|unreachable): ": "",
}


def plain(text: str) -> str:
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    return text
