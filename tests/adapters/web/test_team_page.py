"""The page under `serve`, in a real browser: the login, and steering."""

import json
import time
from contextlib import asynccontextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

import reconvene
from reconvene.adapters.home import Home
from reconvene.adapters.store import open_store
from reconvene.reconciler.notes import LAST_SEEN
from tests.adapters.web.histories import QuickTabletop, record

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SHOP = """
stack: shop
vars: {version: one}
nodes: {web-1: {groups: [web]}, web-2: {groups: [web]}}
steps:
  app:
    group: web
    env: {VERSION: "${{ vars.version }}"}
    run: |
      [ "$VERSION $RECONVENE_NODE" != "two web-2" ] || { echo "no room for MARKUP"; exit 3; }
""".replace("MARKUP", MARKUP)
GATED = """
stack: bank
nodes: {db-1: {groups: [db]}}
steps:
  migrate: {group: db, approve: before, run: "true"}
"""


@asynccontextmanager
async def _served(home):
    async with reconvene.open(home) as opened, reconvene.serve(opened, listen="127.0.0.1:0") as url:
        yield f"{url.rstrip('/')}/"


@pytest.fixture
def url(fleet):
    with fleet.portal.wrap_async_context_manager(_served(fleet.home)) as address:
        yield address


@pytest.fixture
def expected_errors():
    return ("Failed to load resource",)


async def _note_last_seen(home, times):
    async with open_store(Home(home).log) as store:
        await store.put_notes({LAST_SEEN: json.dumps(times).encode()})


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Log in").click()


def offers(page):
    return page.get_by_role("group", name="Steer").get_by_role("button")


def steer(page, command, confirmation):
    offers(page).filter(has_text=command).click()
    page.get_by_role("dialog").get_by_role("button", name=confirmation).click()


def test_a_user_logs_in_finds_a_failure_sees_who_shipped_it_and_cancels_it(fleet, page, url):
    token = fleet.api.add_user("ann", role="steer")
    fleet.apply(SHOP)
    fleet.start()
    fleet.wait("shop")
    fleet.apply(SHOP, {"version": "two"}, actor="bo", message="Ship the second version")
    fleet.wait("shop", "failed")

    page.goto(url)
    log_in(page, token)
    page.get_by_label("Needs a person").get_by_role("link", name="app on web-2").click()
    details = page.get_by_label("Task details")
    expect(details.locator("pre").first).to_contain_text(f"no room for {MARKUP}")
    expect(details.locator("img")).to_have_count(0)
    expect(offers(page)).to_have_text(["Retry", "Cancel"])
    steer(page, "Retry", "Retry shop")
    fleet.until(lambda: len(fleet.events("attempt_closed", node="web-2")) == 3)

    page.locator("#summary").get_by_role("link", name="revision 2").click()
    expect(page.get_by_label("Applied")).to_contain_text("Ship the second version")
    expect(page.get_by_label("Applied")).to_contain_text("Applied by bo")
    expect(page.get_by_label("Changes")).to_contain_text("two")
    offers(page).filter(has_text="Cancel").click()
    expect(page.get_by_role("dialog", name="Cancel stack shop?")).to_contain_text("Nothing is rolled back")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert fleet.events("stack_cancelled") == []
    steer(page, "Cancel", "Cancel shop")
    fleet.wait("shop", "cancelled")
    assert [each.actor for each in fleet.events("stack_cancelled")] == ["ann"]
    expect(page.get_by_label("Rollout")).to_contain_text("cancelled by ann")

    # A real controller's outage is drawn while it lasts, and begins no earlier than its last sign of life.
    page.go_back()
    expect(page.get_by_role("group", name="Commands")).to_be_visible()
    fleet.controller.kill()
    expect(page.get_by_role("button", name="No controller until now")).to_be_visible()
    seen = time.time()
    fleet.portal.call(_note_last_seen, fleet.home, {"web-1": seen - 1, "web-2": seen})
    fleet.start_controller()
    expect(page.get_by_role("button", name="No controller for up to")).to_be_visible()
    assert [each.last_active for each in fleet.events("controller_started")] == [0, seen]


def test_the_login_holds_across_tabs_and_ends_with_its_user(fleet, page, url):
    reader, leaver = fleet.api.add_user("rae", role="read"), fleet.api.add_user("lee", role="apply")
    fleet.apply(GATED)
    page.goto(f"{url}#stack=bank")
    log_in(page, "rcu_wrong")
    expect(page.get_by_role("alert")).to_contain_text("That token is unknown")
    log_in(page, reader)
    expect(page.locator("#summary")).to_contain_text("bank")
    expect(page.locator("#user")).to_have_text("raereadLog out")
    expect(page.get_by_role("group", name="Revisions")).to_be_visible()
    expect(offers(page)).to_have_count(0)

    other = page.context.new_page()
    other.goto(url)
    other.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    other.close()

    log_in(page, leaver)
    expect(offers(page).last).to_have_text("Cancel")
    page.reload()
    expect(page.locator("#summary")).to_contain_text("bank")
    assert leaver not in page.content() + page.url + json.dumps(page.context.storage_state())
    fleet.api.remove_user("lee")
    expect(page.get_by_role("alert")).to_contain_text("its user was removed")
    assert "bank" not in page.content()
    assert page.evaluate("sessionStorage.getItem('token')") is None


def test_commands_are_offered_where_they_fit_and_given_once(fleet, page, url):
    (table := QuickTabletop()).apply(GATED)
    fleet.portal.call(record, fleet.home, table)
    token = fleet.api.add_user("ann", role="steer")
    page.goto(f"{url}#stack=bank")
    log_in(page, token)
    expect(offers(page)).to_have_text(["Approve migrate", "Pause", "Cancel"])
    page.get_by_role("slider").press("ArrowLeft")
    expect(offers(page)).to_have_count(0)
    page.get_by_role("button", name="Back to live").click()

    offers(page).first.click()
    dialog = page.get_by_role("dialog")
    fleet.apply(GATED.replace('"true"', '"false"'))
    expect(dialog.get_by_role("alert")).to_contain_text("The stack has changed")
    expect(dialog.get_by_role("button", name="Approve migrate")).to_be_disabled()
    dialog.get_by_role("button", name="Go back").click()
    steer(page, "Approve", "Approve migrate")
    expect(offers(page)).to_have_text(["Pause", "Cancel"])

    keys = []

    def fail_at_first(route):
        keys.append(route.request.headers["idempotency-key"])
        route.abort() if len(keys) == 1 else route.continue_()

    page.route("**/pause", fail_at_first)
    steer(page, "Pause", "Pause bank")
    expect(dialog.get_by_role("alert")).to_contain_text("did not answer")
    dialog.get_by_role("button", name="Pause bank").click()
    expect(offers(page)).to_have_text(["Resume", "Cancel"])
    assert keys == [fleet.events("request_answered")[-1].request_id] * 2
    steer(page, "Resume", "Resume bank")
    expect(offers(page)).to_have_text(["Pause", "Cancel"])
    given = [fleet.events(kind) for kind in ("step_approved", "stack_paused", "stack_resumed")]
    assert [[each.actor for each in events] for events in given] == [["ann"]] * 3


def test_a_page_on_another_origin_cannot_steer(fleet, page, url, tmp_path):
    token = fleet.api.add_user("ann", role="steer")
    fleet.apply(GATED)
    page.goto(f"{url}#stack=bank")
    log_in(page, token)
    expect(offers(page).last).to_have_text("Cancel")
    pause = f"{url}v1/stacks/bank/pause"
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text(f'<form method="post" action="{pause}"><button>Send</button></form>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            other = page.context.new_page()
            other.goto(f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
    send = "([url, options]) => fetch(url, {method: 'POST', ...options}).then(() => 'sent', () => 'refused')"
    other.evaluate(send, [pause, {"mode": "no-cors", "credentials": "include"}])
    assert other.evaluate(send, [pause, {"headers": {"Authorization": f"Bearer {token}"}}]) == "refused"
    with other.expect_response(pause) as answer:
        other.get_by_role("button").click()
    assert answer.value.status == 401
    assert fleet.events("stack_paused") == []
    steer(page, "Pause", "Pause bank")
    fleet.wait("bank", "paused")
