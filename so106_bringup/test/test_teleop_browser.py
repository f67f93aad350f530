"""The browser page in headless Chromium, driven by the mouse and the keyboard, on the sim."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from so106_core.robot import TOOL_FRAME
from so106_core.scene import Obstacle
from so106_ik import Kinematics
from so106_ros import topics
from so106_ros.wire.joints import decode_joints, encode_joints
from so106_ros.wire.markers import Edit, decode_edits, encode_edits
from so106_teleop import protocol

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
if CHROMIUM is None:
    pytest.skip("chromium is not on PATH", allow_module_level=True)
sync_api = pytest.importorskip("playwright.sync_api")

KINEMATICS = Kinematics()
START = KINEMATICS.figures.poses["home"]
SETTLED_RAD = 2e-4  # How near its goal the reference comes to rest, if a stall has delayed it.
FLAGS = [
    "--enable-unsafe-swiftshader",  # WebGL with no GPU
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # The page must need no network.
]
# Drawing in software takes every core that it can get, so ask for few frames.
SLOW_FRAMES = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 100);
window.cancelAnimationFrame = clearTimeout;
"""
# The pixel of a point that is given in the handle's frame.
PIXEL = """(point) => {
    const viewer = window.__viserMutable, handle = viewer.nodeRefFromName["/handle"];
    const seen = handle.localToWorld(handle.position.clone().set(...point)).project(viewer.camera);
    const box = viewer.canvas.getBoundingClientRect();
    return [box.left + box.width * (1 + seen.x) / 2, box.top + box.height * (1 - seen.y) / 2];
}"""
# Where a thing is drawn, in base_link.
DRAWN_AT = """(name) => {
    const nodes = window.__viserMutable.nodeRefFromName, thing = nodes[name];
    const world = thing?.getWorldPosition(thing.position.clone());
    return world && nodes["/table"].worldToLocal(world).toArray();
}"""
HANDLE = '() => window.__viserMutable.nodeRefFromName["/handle"]?.matrix.elements.slice(12, 15)'


@pytest.fixture(scope="module")
def rig(start_rig):
    only = ("sim", "controller", "scene", "teleop")
    with start_rig(only=only, scene="cube", teleop=True, teleop_address="127.0.0.1:0") as running:
        running.latest(protocol.STATUS)
        running.watch(topics.TELEOP_JOINTS)
        yield running


@pytest.fixture(scope="module")
def open_tab(rig, tmp_path_factory):
    # As root, Chromium raises its own priority, and its drawing would starve the 1 kHz loops.
    meek = tmp_path_factory.mktemp("browser") / "chromium"
    meek.write_text(f'#!/bin/sh\nexec chrt --idle 0 "{CHROMIUM}" "$@"\n')
    meek.chmod(0o755)
    url = re.search(r"^teleoperation: (http://127\.0\.0\.1:\d+)$", rig.log("teleop"), re.M).group(1)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=meek, args=FLAGS)

        @contextmanager
        def tab(width=900, height=780):
            with browser.new_page(viewport={"width": width, "height": height}) as page:
                page.set_default_timeout(90_000)
                page.add_init_script(SLOW_FRAMES)
                # viser has a developer's setting for the resolution. Software rendering is slow.
                page.goto(url + "?fixedDpr=0.25")
                page.get_by_text("Controller", exact=True).wait_for()
                yield page

        yield tab
        browser.close()


@pytest.fixture(scope="module")
def shared_tab(open_tab):
    with open_tab() as page:
        yield page


@pytest.fixture
def page(rig, shared_tab):
    """The page, with the arm at rest at home, its jaws shut, and the handle on it."""
    rig.call(topics.RESUME)
    rig.publish(topics.TARGET_JOINT, encode_joints(None, KINEMATICS.figures.names, [*START, 0.0]))
    rig.wait(lambda: np.abs(reference(rig) - START).max() < SETTLED_RAD, "the arm to go home")
    rig.wait(lambda: rig.joints(topics.REFERENCE).position[6] < 1e-4, "the jaws to shut")
    rig.wait(lambda: handle_gap(shared_tab, KINEMATICS.fk(START)[:3, 3]) < 1e-4, "the handle", 90)
    return shared_tab


def reference(rig):
    return rig.joints(topics.REFERENCE).position[:6]


def true_tool(rig):
    return KINEMATICS.fk(rig.joints(topics.TRUE_JOINT_STATES).position[:6])[:3, 3]


def handle_gap(page, point):
    return np.linalg.norm(np.subtract(page.evaluate(HANDLE) or np.inf, point))


def grab_and_pull(rig, page, distance_m):
    """Press on the handle's z arrow, and pull it along."""
    start, end = (page.evaluate(PIXEL, [0, 0, z]) for z in (0.085, 0.085 + distance_m))
    page.mouse.move(*start)
    page.mouse.down()
    rig.wait(lambda: rig.status().values["grabbed"], "the grab")
    page.mouse.move(*end, steps=4)


def box(page, name, kind="text"):
    return page.locator(f"input[aria-label='{name}'][type='{kind}']")


def enter(page, name, text, last_key="Enter"):
    """Type into a box, key by key. Its old text is selected as the box takes the focus."""
    box(page, name).focus()
    page.keyboard.type(text, delay=30)
    page.keyboard.press(last_key)


def says(page, words):
    page.get_by_role("status").get_by_text(words).wait_for()
    return page.get_by_role("status").inner_text()


def shown_mm(page, name):
    row = re.search(rf"{name}\s+(\S+), (\S+), (\S+) mm", page.inner_text("#so106-status"))
    return np.array(row.groups(), int)


def go(rig, page, **place):
    """Type where the tool should be, and watch until the page shows it there."""
    for axis, value in place.items():
        enter(page, axis, str(value))
    axes, wanted = ["xyz".index(axis) for axis in place], list(place.values())
    rig.wait(
        lambda: np.abs(shown_mm(page, "Tool")[axes] - wanted).max() <= 5,
        lambda: f"no move to {place}: {page.inner_text('#so106-status')}",
    )
    page.get_by_text("holding, position mode").wait_for()


def asked_joints(rig):
    asked = (decode_joints(data, 0.0) for data in rig.watch(topics.TELEOP_JOINTS).copy())
    return [dict(zip(one.names, np.degrees(one.position).round(3), strict=True)) for one in asked]


def test_a_drag_moves_the_arm_to_the_handle(rig, page):
    before = true_tool(rig)
    grab_and_pull(rig, page, 0.05)
    page.mouse.up()
    dropped = np.array(page.evaluate(HANDLE))
    assert np.linalg.norm(dropped - before) > 0.04
    rig.wait(lambda: rig.status(protocol.STATUS).state == "idle", "the move to end")
    rig.wait(lambda: np.linalg.norm(true_tool(rig) - dropped) < 0.002, "the arm to arrive")
    rig.wait(lambda: not rig.status().values["grabbed"], "the release")


def test_a_typed_number_acts_whole_and_only_if_it_is_in_range(rig, page):
    rig.watch(topics.TELEOP_JOINTS).clear()
    opening = rig.joints(topics.REFERENCE).position[6]
    enter(page, "gripper", "100")
    says(page, re.compile(r"gripper takes a number from 0 to \d\d mm, not '100'"))
    enter(page, "elbow_flex", "500")
    says(page, re.compile(r"elbow_flex takes a number from -\d+ to \d+°, not '500'"))
    enter(page, "shoulder_pan", "-15", "Tab")  # Leaving the box is as good as Enter.
    rig.wait(lambda: abs(np.degrees(reference(rig)[0]) + 15) < 0.02, "the joint to arrive")
    assert asked_joints(rig) == [{"shoulder_pan": -15}]
    assert rig.joints(topics.REFERENCE).position[6] == pytest.approx(opening, abs=1e-4)


def test_a_second_slider_leaves_the_first_on_its_way(rig, page):
    rig.watch(topics.TELEOP_JOINTS).clear()
    rig.set_parameter("controller", "speed_scale", 0.02)  # So that the first cannot arrive first.
    try:
        for joint in ("shoulder_pan", "wrist_roll"):
            slider = box(page, joint, "range")
            slider.click(position={"x": 0.62 * slider.bounding_box()["width"], "y": 8})
        rig.wait(lambda: len(asked_joints(rig)) == 2, "both sliders to be heard")
    finally:
        rig.set_parameter("controller", "speed_scale", 1.0)
    first, both = asked_joints(rig)
    assert both["shoulder_pan"] == first["shoulder_pan"] > 10 < both["wrist_roll"]
    goal = np.radians([both["shoulder_pan"], both["wrist_roll"]])
    rig.wait(lambda: np.abs(reference(rig)[[0, 5]] - goal).max() < 1e-3, "both to arrive")


def test_a_joint_that_ends_short_says_why(rig, page):
    enter(page, "shoulder_lift", "75")
    says(page, re.compile(r"shoulder_lift ended \d+° short: the table is in the way"))


def test_a_person_picks_up_the_cube_and_sets_it_down_by_what_the_page_shows(rig, page):
    status = page.locator("#so106-status")
    x, y, z = shown_mm(page, "cube")
    assert page.evaluate(DRAWN_AT, "/objects/0") == pytest.approx(
        [x / 1e3, y / 1e3, z / 1e3], abs=1e-3
    )
    enter(page, "gripper", "60")
    go(rig, page, x=x, y=y, z=z + 60)
    go(rig, page, z=z)
    enter(page, "gripper", "0")
    status.get_by_text("grasped").wait_for()
    go(rig, page, z=z + 40)
    rig.wait(lambda: shown_mm(page, "cube")[2] > z + 30, "the page to show the cube in the air")
    go(rig, page, y=y + 60)
    go(rig, page, z=z + 1)
    enter(page, "gripper", "60")
    status.get_by_text("grasped").wait_for(state="hidden")
    go(rig, page, z=z + 60)

    (cube,) = decode_edits(rig.latest(topics.SIM_OBJECTS))
    assert cube.obstacle.position == pytest.approx([0.28, 0.015, 0.015], abs=0.005)
    assert not cube.note


def test_point_down_turns_the_tool_where_it_is(rig, page):
    go(rig, page, x=200, y=-100, z=60)
    page.get_by_role("button", name="Point down").click()
    rig.wait(lambda: KINEMATICS.fk(reference(rig))[2, 2] < -0.9999, "the tool to point down")
    assert KINEMATICS.fk(reference(rig))[:3, 3] == pytest.approx([0.2, -0.1, 0.06], abs=0.003)


def test_a_held_object_is_drawn_on_the_tool(rig, page):
    peg = Obstacle("peg", "box", (0.01, 0.01, 0.03), (0.0, 0.0, 0.02), frame=TOOL_FRAME)
    rig.publish(topics.OBSTACLES, encode_edits([Edit("add", ("peg", 0), peg)]))
    q = [0.3, *START[1:]]
    rig.publish(topics.TARGET_JOINT, encode_joints(None, KINEMATICS.figures.arm_names, q))
    place = (KINEMATICS.fk(q) @ [*peg.position, 1])[:3]

    def drawn_gap():
        return np.linalg.norm((page.evaluate(DRAWN_AT, "/arm/6/held0") or np.inf) - place)

    rig.wait(lambda: drawn_gap() < 0.003, "the peg to be drawn")
    rig.publish(topics.OBSTACLES, encode_edits([Edit("clear", ("", 0))]))
    rig.wait(lambda: drawn_gap() == np.inf, "the peg to go")


def test_the_button_stops_a_joint_that_is_on_its_way(rig, page):
    rig.set_parameter("controller", "speed_scale", 0.02)  # So that it cannot arrive first.
    try:
        page.get_by_role("button", name="Stop").hover()
        enter(page, "shoulder_pan", "120")
        rig.wait(lambda: reference(rig)[0] > 0.01, "the joint to move")
        page.mouse.down()  # It must not wait for the button to come up.
        rig.wait(lambda: rig.status().state == "stopped", "the stop")
        page.mouse.up()
    finally:
        rig.set_parameter("controller", "speed_scale", 1.0)
    rig.wait(lambda: not rig.joints(topics.REFERENCE).velocity.any(), "the arm to rest")
    stopped_at = reference(rig)
    assert stopped_at[0] < 2.0
    assert stopped_at[1:] == pytest.approx(START[1:], abs=SETTLED_RAD)

    enter(page, "elbow_flex", "-30")
    assert "so106" not in says(page, "when it is safe, press Resume")
    page.get_by_role("button", name="Resume").click()
    rig.wait(lambda: rig.status().state == "holding", "the resume")
    assert reference(rig) == pytest.approx(stopped_at, abs=1e-6)


def test_escape_stops_in_mid_drag_and_from_a_text_box(rig, page):
    page.locator("input:visible").last.focus()
    page.keyboard.press("Escape")
    rig.wait(lambda: rig.status().state == "stopped", "the stop")
    page.get_by_role("button", name="Resume").click()
    rig.wait(lambda: rig.status().state == "holding", "the resume")

    grab_and_pull(rig, page, 0.02)
    page.keyboard.press("Escape")
    rig.wait(lambda: rig.status().state == "stopped", "the stop")
    rig.wait(lambda: not rig.status().values["grabbed"], "the release")
    page.mouse.up()


def test_escape_stops_while_the_panel_is_shut(rig, page):
    page.get_by_role("button", name=re.compile("Collapse|Minimize")).first.click()
    page.get_by_role("button", name="Stop").wait_for(state="hidden")
    # A press just as the panel shuts can be lost.
    rig.wait(lambda: page.keyboard.press("Escape") or rig.status().state == "stopped", "the stop")
    page.wait_for_timeout(1000)  # For the presses that are still on their way.
    page.get_by_role("button", name="Expand").first.click()


def test_an_obstacles_name_stays_text(rig, page):
    name = "<img src=x onerror=hit=1>"
    ahead = KINEMATICS.fk(START) @ [0, 0, 0.06, 1]
    ball = Obstacle(name, "sphere", (0.02,), tuple(ahead[:3].tolist()))
    rig.publish(topics.OBSTACLES, encode_edits([Edit("add", (name, 0), ball)]))
    page.wait_for_function('window.__viserMutable.nodeRefFromName["/obstacles/0/shape"]')
    grab_and_pull(rig, page, 0.06)
    page.mouse.up()
    page.get_by_role("status").get_by_text(name).wait_for()
    assert page.locator("#so106-status img").count() == 0
    assert page.evaluate("window.hit") is None
    rig.publish(topics.OBSTACLES, encode_edits([Edit("clear", ("", 0))]))
    page.wait_for_function('!window.__viserMutable.nodeRefFromName["/obstacles/0/shape"]')


def test_a_tab_that_closes_in_mid_drag_brakes_and_releases_the_arm(rig, page):
    rig.set_parameter("controller", "speed_scale", 0.01)
    grab_and_pull(rig, page, -0.12)
    rig.wait(lambda: np.abs(reference(rig) - START).max() > 0.005, "the arm to move")
    dropped = np.array(page.evaluate(HANDLE))
    page.close()
    rig.wait(lambda: not rig.status().values["grabbed"], "the release", 20)
    rig.wait(lambda: not rig.joints(topics.REFERENCE).velocity.any(), "the arm to rest")
    assert np.linalg.norm(true_tool(rig) - dropped) > 0.02


def test_a_phone_shows_the_arm_above_the_panel_and_a_dead_link_in_words(rig, open_tab):
    with open_tab(390, 800) as page:
        page.wait_for_function(HANDLE)
        panel = page.get_by_role("button", name="Stop")
        uncovered = "([x, y]) => document.elementFromPoint(x, y)?.tagName === 'CANVAS'"
        rig.wait(lambda: page.evaluate(uncovered, page.evaluate(PIXEL, [0, 0, 0])), "the handle")
        assert 400 < panel.bounding_box()["y"] < 760
        warning = page.get_by_role("alert").filter(has_text="Stop does not work")
        warning.wait_for(state="hidden")
        rig.kill("teleop")
        warning.wait_for()
