"""The timeline, in a real browser."""

import re
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

import reconvene
from reconvene.domain import events as e
from reconvene.domain.work import Signal
from reconvene.reconciler.commands import nodes, steer
from tests.adapters.web.histories import QuickTabletop, record

ZONE = "Asia/Kolkata"


def long_history():
    """A hundred revisions. The last has twelve steps, of which the last fails. No controller leads it now."""
    table = QuickTabletop(hours_ago=2)

    def apply(steps, version):
        step = reconvene.Step(group="web", do=(reconvene.Run(f"deploy {version}"),))
        members = {name: reconvene.Node(groups=("web",)) for name in ("web-1", "web-2")}
        table.apply(
            reconvene.Stack("shop", nodes=members, steps={f"step-{n:02}": step for n in range(steps)})
        )

    for version in range(1, 100):
        apply(1, version)
        table.settle()
        if version == 20:
            table.append(steer.rerun(table.state, "shop", "step-00"), "ann")
        if version == 40:
            table.append(nodes.lock(table.state, "web-2"), "bo")
            table.vanish("web-2")
        if version == 60:
            table.append(nodes.unlock(table.state, "web-2"), "bo")
            table.arrive("web-2")
        if version == 70:
            table.happen(e.ControllerStarted("second term"))
    apply(12, 100)
    attempt = table.attempt("step-00", "web-1").issued.attempt
    table.append([e.SignalReceived("shop", "step-00", "web-1", attempt, Signal("1", attempt))], "cy")
    while not table.state.stacks["shop"].tasks.get("step-11"):
        table.finish_all()
    table.fail("step-11", "web-1")
    table.fail("step-11", "web-2")
    table.append(steer.resolve(table.state, "shop", "step-11", "web-2", done=True), "di")
    return table


@pytest.fixture(scope="module")
def history():
    return long_history()


@pytest.fixture
def context_options():
    return {"timezone_id": ZONE}


@pytest.fixture
def expected_errors():
    return ("Failed to load resource: the server responded with a status of 400",)


@pytest.fixture
def opened(fleet, page, url, history):
    fleet.portal.call(record, fleet.home, history)
    page.goto(f"{url}#stack=shop")
    expect(marks(page, "Revisions").last).to_contain_text("100")
    return page


def marks(page, row):
    return (
        page.get_by_label("Timeline", exact=True)
        .get_by_role("group", name=row, exact=True)
        .get_by_role("button")
    )


def measured(buttons):
    return buttons.evaluate_all(
        """all => all.map(each => ({...each.getBoundingClientRect().toJSON(), text: each.textContent,
            clipped: each.scrollWidth > each.clientWidth}))"""
    )


def test_a_hundred_revisions_stand_where_they_happened_at_any_width(opened, history):
    applied = {each.revision: each.position for each in history.log if isinstance(each, e.RevisionApplied)}
    for width in (1280, 390):
        opened.set_viewport_size({"width": width, "height": 800})
        opened.wait_for_function(f"() => document.documentElement.scrollWidth === {width}")
        track = opened.locator("#axis").bounding_box()
        boxes, named = measured(marks(opened, "Revisions")), []
        for box in (each for each in boxes if each["text"] != "✓"):
            numbers = [int(each) for each in re.findall(r"\d+", box["text"])]
            named += range(numbers[0], numbers[-1] + 1)
            true = track["x"] + track["width"] * (applied[numbers[0]] - 1) / (history.state.position - 1)
            assert box["left"] - 1 <= true <= box["right"], box
        assert named == list(range(1, 101))
        for row in ("Revisions", "Commands", "Failures", "Offline", "Outages"):
            boxes = measured(marks(opened, row))
            assert boxes
            assert all(one["right"] <= other["left"] for one, other in pairwise(boxes)), row
            assert not [box for box in boxes if box["clipped"] or box["right"] > width], row

    marks(opened, "Revisions").nth(1).click()
    entry = opened.get_by_role("dialog").get_by_role("button", name="applied by operator").first
    revision = int(re.search(r"Revision (\d+)", entry.inner_text())[1])
    entry.click()
    expect(opened).to_have_url(re.compile(rf"at={applied[revision]}\b"))
    expect(opened.locator("#summary")).to_contain_text(f"revision {revision}")


def test_failures_spells_outages_and_commands_are_in_sight_and_reached_by_keyboard(opened, history):
    for row in ("Failures", "Offline", "Outages"):
        expect(marks(opened, row).last).to_be_in_viewport(ratio=1)
    track = opened.locator("#axis").bounding_box()
    (gone,) = [each.position for each in history.log if isinstance(each, e.NodeOffline)]
    back = [each.position for each in history.log if isinstance(each, e.NodeOnline)][-1]
    spell = marks(opened, "Offline").bounding_box()
    assert spell["width"] == pytest.approx(
        track["width"] * (back - gone) / (history.state.position - 1), abs=1
    )

    opened.get_by_role("slider").focus()
    heard, restart = "", [each for each in history.log if isinstance(each, e.ControllerStarted)][-1]
    for _ in range(opened.locator("#chart button").count()):
        opened.keyboard.press("Tab")
        heard += f"{opened.evaluate('document.activeElement.ariaLabel')}\n"
    for words in (
        "Rerun of step-00 on web-1 and 1 more requested by ann",
        "Node web-2 locked by bo",
        "Step step-00 on web-1 signalled by cy",
        "Step step-11 on web-2 resolved by di",
        "Step step-11 failed on web-2",
        "web-2 offline for ",
        f"No controller for up to {restart.time - history.log[restart.position - 2].time:.1f} s",
        "No controller until now",
    ):
        assert words in heard
    opened.get_by_role("button", name="web-2 locked by bo").press("Enter")
    expect(opened.locator("#moment")).to_contain_text("Node web-2 locked by bo")


def test_a_clock_time_is_taken_and_shown_in_the_browser_s_zone(opened, history):
    (locked,) = [each for each in history.log if isinstance(each, e.NodeLocked)]
    local = datetime.fromtimestamp(int(locked.time), ZoneInfo(ZONE))
    field = opened.get_by_label("Go to a time")
    field.fill("2001-01-01T00:00")
    field.press("Enter")
    expect(field).to_have_js_property("validationMessage", "the log begins after that time")
    field.fill(f"{local:%Y-%m-%dT%H:%M:%S}".removesuffix(":00"))
    field.press("Enter")
    expect(opened).to_have_url(re.compile(rf"at={locked.position}\b"))
    expect(opened.locator("#moment")).to_contain_text(f"{local:%Y-%m-%d %H:%M:%S} GMT+5:30")
    expect(opened.locator("#axis span").first).to_contain_text("GMT+5:30")
