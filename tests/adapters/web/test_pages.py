"""The pages of the fleet, a node and a revision, and the ways between them, in a real browser."""

import re
from contextlib import asynccontextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

import reconvene
from reconvene.adapters.home import Home
from reconvene.adapters.store import open_store
from tests.adapters.web.company import LONG, MARKUP, company
from tests.adapters.web.histories import record

ZONED = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \w+"


@asynccontextmanager
async def _served(home):
    async with reconvene.open(home, create=True) as fleet:
        await record(home, company())
        async with reconvene.dashboard(fleet, listen="127.0.0.1:0") as url:
            yield url


@asynccontextmanager
async def _led(home):
    async with open_store(Home(home).log) as store, store.lead():
        yield


@pytest.fixture(scope="module")
def portal():
    with start_blocking_portal() as started:
        yield started


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("company") / "home"


@pytest.fixture(scope="module")
def url(portal, home):
    with portal.wrap_async_context_manager(_served(home)) as address:
        yield address


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def firsts(page, name):
    return region(page, name).locator("td:first-child")


def expect_heading(page, text):
    expect(page.get_by_role("heading", level=1)).to_have_text(text)


def expect_no_markup(page):
    expect(page.locator("main img, main b:text-is('bold')")).to_have_count(0)


def test_the_first_page_leads_from_a_failure_to_its_output_and_to_who_shipped_what(page, url):
    page.goto(url)
    expect(firsts(page, "Stacks")).to_have_text(["shop", "mail", "billing", "ingest", "archive", "metrics"])
    needs = region(page, "Needs a person")
    for text in (
        "reconvene retry shop",
        "service exporter is down",
        re.compile(f"mail-1 offline since {ZONED}"),
    ):
        expect(needs).to_contain_text(text)
    expect(needs).not_to_contain_text("archive")
    expect(needs.locator("[data-state=done]")).to_have_count(0)
    expect(region(page, "Stacks")).to_contain_text(f"Ship {MARKUP}")
    expect_no_markup(page)

    link(needs, "app on web-2 exit code 2").click()
    details = page.get_by_label("Task details")
    expect(details).to_contain_text("no space left on device")
    lines = details.locator("pre").inner_text().split("\n")
    assert lines == ["fetched 10%", "fetched 100%", MARKUP, "no space left on device", ""]

    link(details, "Revision 2").click()
    expect_heading(page, "shop revision 2")
    expect(region(page, "Applied").locator("p")).to_have_text(
        [f"Ship {MARKUP}", re.compile(f"^Applied by bo at {ZONED}$")]
    )
    changes = region(page, "Changes")
    expect(changes.locator("[data-state=failed]")).to_contain_text(["1.9", "install", "hello", '"zone": "b"'])
    expect(changes.locator("[data-state=done]")).to_contain_text(["1.10", "--fast", MARKUP, '"zone": "d"'])
    expect_no_markup(page)
    rollout = region(page, "Rollout")
    expect(rollout.get_by_role("row", name="app")).to_contain_text(re.compile("2 of 3 succeeded.*1 failed"))
    expect(rollout.get_by_role("listitem")).to_contain_text(["app failed on web-2: exit code 2"])

    link(page, "Older").click()
    expect(region(page, "Applied")).to_contain_text("Applied by ann")
    expect(changes).to_contain_text("+port = 80")
    expect(rollout.get_by_role("listitem")).to_contain_text(["converged after"])


def test_revisions_are_listed_newest_first_a_page_at_a_time(page, url):
    page.goto(f"{url}#stack=archive")
    expect(page.get_by_role("img", name="Another stack has failed")).to_be_visible()
    link(page, "all revisions").click()
    expect(firsts(page, "Revisions")).to_have_text([f"revision {number}" for number in range(30, 5, -1)])
    expect(region(page, "Revisions").locator("td:nth-child(4)").last).to_have_text("steps.setup")
    link(page, "Next").click()
    expect(firsts(page, "Revisions")).to_have_text([f"revision {number}" for number in range(5, 0, -1)])


def test_a_search_covers_the_fleet_and_a_node_has_its_tasks_services_and_spells(page, url):
    page.goto(f"{url}#stack=archive")
    search = page.get_by_label("Search the fleet")
    search.fill("MAIL")
    expect(region(page, "Stacks").get_by_role("link")).to_have_text(["mailcancelled"])
    expect(firsts(page, "Nodes")).to_have_text(["mail-1"])
    search.fill("schem")
    expect(region(page, "Steps").get_by_role("link")).to_have_text(["shop/schema"])
    search.fill(MARKUP)
    expect_heading(page, f"Search for “{MARKUP}”")
    expect(page.get_by_text("No node matches")).to_be_visible()
    search.fill("")
    link(page, "offline 1").click()
    expect(firsts(page, "Nodes")).to_have_text(["mail-1"])
    link(page, "mail-1").click()
    expect(region(page, "Offline spells")).to_contain_text("not back yet")

    page.goto(f"{url}#view=node&node=web-2")
    tasks = region(page, "Tasks")
    expect(tasks.get_by_role("link")).to_have_text(["shop", "conf", "app", "metrics", "setup"])
    expect(tasks.locator("pre")).to_contain_text(MARKUP)
    expect_no_markup(page)
    expect(region(page, "Services")).to_contain_text(
        re.compile("exporter.*down.*3 exits.*cannot write its cache")
    )
    expect(region(page, "Facts").locator("dt, dd")).to_have_text(["groups", "web", "vars.zone", "d"])
    link(tasks, "conf").click()
    expect(page.get_by_label("Task details").locator(".attempt")).to_have_count(2)
    expect_heading(page, "web-2")

    page.goto(f"{url}#view=node&node=db-1")
    expect(tasks.get_by_role("link")).to_have_text(["shop", "schema"])
    expect(region(page, "Offline spells").get_by_role("listitem")).to_contain_text(["for 7.0 s"])
    region(page, "Offline spells").get_by_role("link").click()
    expect(page.locator("#page .headline .badge")).to_have_text("offline")
    expect(region(page, "Offline spells")).to_contain_text("not back yet")


def test_with_no_controller_nothing_is_online_or_converging(page, url, portal, home):
    main = page.locator("main")
    ingest = region(page, "Stacks").get_by_role("row", name="ingest")
    page.goto(url)
    with portal.wrap_async_context_manager(_led(home)):
        expect(ingest).to_contain_text("converging")
        expect(link(page, "online 9")).to_be_visible()
    expect(ingest).to_contain_text("stalled")
    expect(region(page, "Needs a person")).to_contain_text("reconvene controller")
    expect(link(page, "unknown 9")).to_be_visible()
    for address, word in [
        (f"stack=ingest&step=setup&node={LONG[0]}", "active, unknown"),
        ("view=nodes&q=ingest", "ingeststalled"),
        ("view=node&node=web-1", "exporterunknown"),
        ("stack=ingest&revision=1", "revision 1stalled"),
    ]:
        page.goto(f"{url}#{address}")
        expect(main).to_contain_text(word)
        assert not re.search("online|converging", main.inner_text() + page.title()), address


def test_a_paused_or_cancelled_stack_shows_its_command(page, url):
    for stack in ("billing", "mail"):
        for address in ("", f"#stack={stack}"):
            page.goto(url + address)
            expect(page.get_by_text(f"reconvene resume {stack}")).to_be_visible()


def test_back_and_forward_pass_through_every_view_and_a_link_holds_the_filters(page, url):
    rows, details = page.get_by_role("rowheader"), page.get_by_label("Task details")
    page.goto(url)
    link(region(page, "Stacks"), "shop").click()
    page.get_by_label("Filter nodes by name").press_sequentially("web")
    page.get_by_label("Order of nodes").select_option("name")
    page.get_by_role("button", name="done 2").click()
    page.get_by_role("gridcell", name="app on web-3").click()
    page.reload()
    expect(details).to_contain_text("app on web-3")
    expect(rows).to_have_text(["web-1", "web-3"])
    expect(page.get_by_label("Filter nodes by name")).to_have_value("web")
    page.go_back()
    expect(details).to_be_hidden()
    for names in (
        ["web-1", "web-2", "web-3"],
        ["web-2", "web-1", "web-3"],
        ["web-2", "db-1", "web-1", "web-3"],
    ):
        page.go_back()
        expect(rows).to_have_text(names)
    page.go_back()
    expect_heading(page, "Fleet")
    page.go_forward()
    page.go_forward()
    expect(rows).to_have_text(["web-2", "web-1", "web-3"])


def test_a_link_from_an_earlier_release_opens_its_view(page, url):
    (issued,) = [
        each
        for each in company().log
        if each.kind == "attempt_issued" and (each.step, each.node, each.revision) == ("app", "web-2", 2)
    ]
    page.goto(f"{url}#stack=shop&at={issued.position}&step=app&node=web-2")
    expect(page.get_by_label("Task details").locator(".title")).to_contain_text("app on web-2running")


def test_an_address_that_leads_nowhere_says_why_and_leaves_a_way_on(browser, url):
    with browser.new_context() as context:  # `page` would take the refusals for errors
        page = context.new_page()
        for address, complaint in [
            ("view=node&node=web-9", "unknown node 'web-9'"),
            ("stack=shop&revision=9", "stack shop has no revision 9"),
            ("stack=shpo&step=app", "did you mean 'shop'?"),
        ]:
            page.goto(f"{url}#{address}")
            expect(page.get_by_role("alert")).to_contain_text(complaint)
        link(region(page, "Stacks"), "shop").click()
        expect_heading(page, "shop")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_long_names_are_whole_and_no_page_is_wider_than_a_phone(page, url):
    is_whole = """(name) => {
        const [own, column, row] = [name, name.closest("[role=rowheader]"), name.closest("[role=row]")]
            .map((each) => each.getBoundingClientRect());
        return own.top >= row.top && own.bottom <= row.bottom && own.right <= column.right;
    }"""
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(f"{url}#stack=ingest")
        page.reload()
        for name in LONG:
            assert link(page, name).evaluate(is_whole), (name, width)
        expect(page.get_by_role("gridcell").first).to_be_in_viewport(ratio=1)
    for address, text in [
        ("", "Needs a person"),
        ("view=nodes", LONG[0]),
        (f"view=node&node={LONG[0]}", "Offline spells"),
        ("stack=shop&revision=2", "--fast"),
        ("stack=shop&view=revisions", "First release"),
    ]:
        page.goto(f"{url}#{address}")
        expect(page.locator("#page")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 390, address


def test_the_keyboard_goes_from_page_to_page(page, url):
    press = page.keyboard.press

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            press("Tab")
            if target.evaluate("(each) => each === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    page.goto(url)
    expect_heading(page, "Fleet")
    press("/")
    page.keyboard.type("web-2")
    expect(firsts(page, "Nodes")).to_have_text(["web-2"])
    press("Enter")
    press("Enter")
    tab_to(app := link(region(page, "Tasks"), "app"))
    press("Enter")
    expect(page.get_by_label("Task details")).to_contain_text("exit 2")
    press("Escape")
    expect(page.get_by_label("Task details")).to_be_hidden()
    expect(app).to_be_focused()
    press("f")
    tab_to(link(region(page, "Needs a person"), "shop"))
    press("Enter")
    tab_to(page.get_by_role("grid"))
    press("ArrowDown")
    press("n")
    expect_heading(page, "db-1")
