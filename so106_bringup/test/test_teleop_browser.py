"""The browser page in headless Chromium, driven by the mouse and the keyboard, on the sim."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from so106_core.scene import Obstacle
from so106_ik import Kinematics
from so106_ros import topics
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.markers import Edit, encode_edits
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
HANDLE = '() => window.__viserMutable.nodeRefFromName["/handle"]?.matrix.elements.slice(12, 15)'


@pytest.fixture(scope="module")
def rig(start_rig):
    only = ("sim", "controller", "scene", "teleop")
    with start_rig(only=only, teleop=True, teleop_address="127.0.0.1:0") as running:
        running.latest(protocol.STATUS)
        yield running


@pytest.fixture(scope="module")
def open_tab(rig):
    url = re.search(r"^teleoperation: (http://127\.0\.0\.1:\d+)$", rig.log("teleop"), re.M).group(1)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)

        @contextmanager
        def tab():
            with browser.new_page(viewport={"width": 800, "height": 720}) as page:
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
    """The page, with the arm at rest at home and the handle on it."""
    rig.call(topics.RESUME)
    rig.publish(topics.TARGET_JOINT, encode_joints(None, KINEMATICS.figures.arm_names, START))
    rig.wait(lambda: np.abs(reference(rig) - START).max() < SETTLED_RAD, "the arm to go home")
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


def move_slider(page, joint, text):
    label = page.get_by_text(joint, exact=True)
    label.locator("xpath=following::input[@type='text'][1]").fill(text)


def test_a_drag_moves_the_arm_to_the_handle(rig, page):
    before = true_tool(rig)
    grab_and_pull(rig, page, 0.05)
    page.mouse.up()
    dropped = np.array(page.evaluate(HANDLE))
    assert np.linalg.norm(dropped - before) > 0.04
    rig.wait(lambda: rig.status(protocol.STATUS).state == "idle", "the move to end")
    rig.wait(lambda: np.linalg.norm(true_tool(rig) - dropped) < 0.002, "the arm to arrive")
    assert not rig.status().values["grabbed"]


def test_a_slider_moves_its_joint_and_the_button_stops_it(rig, page):
    rig.set_parameter("controller", "speed_scale", 0.02)  # So that it cannot arrive first.
    try:
        page.get_by_role("button", name="Stop").hover()
        move_slider(page, "shoulder_pan", "120")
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

    move_slider(page, "elbow_flex", "-30")
    page.get_by_role("status").get_by_text("so106 resume").wait_for()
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
