"""Say from a recording whether the policy or the arm went wrong, as an HTML page and JSON.

It needs no ROS. The page is one file, and fetches nothing.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from so106_core.documents import check_writable, user_path, write_atomically
from so106_core.errors import So106Error
from so106_lab.commands.options import number_between

_PAGE_MARK, _JSON_MARK = b'name="so106-report-version"', b'"verdict"'  # Near a report's top.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE.mcap", help="From `so106 record` or `ros2 bag record`"
    )
    parser.add_argument("--out", metavar="FILE.html", help="The page (beside the recording)")
    parser.add_argument("--json", metavar="FILE.json", help="The figures (beside the page)")
    parser.add_argument("--robot", help="Not needed: a recording says which arm it is of")
    parser.add_argument(
        "--tolerance",
        type=number_between(0.0001, 0.5, "m"),
        default=0.01,
        metavar="M",
        help="The error at the tool that a side is blamed for (0.01)",
    )
    parser.add_argument("--arm", metavar="NAME", help="Which namespace, if the file holds several")


def _check_replaceable(path: Path, mark: bytes, option: str) -> None:
    """A name that the user did not give may be that of their scene or their calibration."""
    if path.is_file():
        with open(path, "rb") as file:
            head = file.read(1000)
        if head and mark not in head:
            raise So106Error(f"{path} exists, and is no report: choose a name with {option}")


def run(args: argparse.Namespace) -> int:
    from so106_lab.recording.reader import Recording
    from so106_lab.report.page import render
    from so106_lab.report.run import load_run
    from so106_lab.report.summary import summarise
    from so106_lab.report.timeline import build_timeline

    recording = Recording(args.file, args.arm)
    page = user_path(args.out or recording.path.with_suffix(".html"))
    if page.is_dir():
        raise So106Error(f"{page} is a folder: name the page, such as {page / 'report.html'}")
    figures = user_path(args.json or page.with_suffix(".json"))
    paths = {path.resolve() for path in (recording.path, page, figures)}
    if len(paths) < 3 or ".mcap" in (page.suffix, figures.suffix):
        raise So106Error("the page and the JSON each need a file of their own, not a recording")
    check_writable(page)
    check_writable(figures)
    if not args.out:
        _check_replaceable(page, _PAGE_MARK, "--out")
    if not args.json:
        _check_replaceable(figures, _JSON_MARK, "--json")

    contents = load_run(recording)
    timeline = build_timeline(contents)
    name = recording.path.name.encode(errors="replace").decode()
    summary = summarise(contents, timeline, args.tolerance)
    summary |= {"recording": name, "cut_off": recording.cut}
    write_atomically(page, render(summary, contents, timeline))
    write_atomically(figures, json.dumps(summary, indent=2, allow_nan=False) + "\n")

    verdict = summary["verdict"]
    if recording.cut:
        print(f"The file is cut off or damaged after {summary['duration_s']:.1f} s.")
    print(verdict["summary"])
    for reason in verdict["policy"] + verdict["teleoperation"] + verdict["arm"]:
        print("-", "".join(c if c.isprintable() else " " for c in reason))
    print(f"Wrote {page} and {figures}.")
    return 0
