"""The page, in a real browser."""

import platform
import re

from playwright.sync_api import expect

from tests.adapters.web.histories import BROKEN, DARK, record, rollout

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SECRET = "hunter2-marker"
SHOP = f"""
stack: shop
nodes:
  web-1: {{groups: [web], vars: {{motto: "{MARKUP}"}}}}
  web-2: {{groups: [web], vars: {{motto: "{MARKUP}"}}}}
steps:
  app:
    group: web
    env: {{MOTTO: "${{{{ node.vars.motto }}}}", KEY: "${{{{ secrets.key }}}}"}}
    run: |
      echo "$MOTTO $KEY"
      gate app
      [ "$RECONVENE_NODE" = web-1 ] || {{ echo "giving up on $KEY"; exit 3; }}
  smoke: {{group: web, after: [app], run: "true"}}
"""


def cell(page, step, node):
    return page.locator(f'#grid [data-step="{step}"][data-node="{node}"]')


def names(page):
    return page.locator("[role=rowheader] a")


def test_a_real_rollout_is_followed_explained_and_rewound(fleet, page, url):
    details = page.get_by_label("Task details")
    page.goto(url)
    expect(page.get_by_text("No stack has been applied yet")).to_be_visible()
    fleet.api.set_secret("key", SECRET)
    fleet.apply(SHOP)
    expect(page.get_by_role("status")).to_have_text("No controller is running")
    fleet.start()
    page.get_by_role("link", name="shop", exact=True).click()

    expect(cell(page, "app", "web-2")).to_have_text("running")
    expect(page.get_by_role("status")).to_have_text("Controller running")
    cell(page, "app", "web-2").click()
    expect(details.locator("pre")).to_contain_text(MARKUP)
    expect(details.locator("dl")).to_contain_text(MARKUP)
    expect(details.locator("img, pre *, dd *")).to_have_count(0)

    fleet.wait_for_marks("app", 2)
    fleet.controller.restart()
    expect(page.get_by_role("button", name="Controller restarted")).to_be_visible()
    fleet.open_gate("app")
    expect(cell(page, "app", "web-2")).to_have_attribute("data-state", "failed")
    expect(page.locator("#summary .badge")).to_have_text("failed")

    cell(page, "smoke", "web-1").click()
    expect(details).to_contain_text("waits for step app")
    details.get_by_role("button", name="app on web-2").click()
    for text in ("exit 3", "giving up on", "reconvene retry shop", "because it is new"):
        expect(details).to_contain_text(text)
    assert SECRET not in page.content()

    (issued,) = fleet.events("attempt_issued", node="web-2")
    page.get_by_role("slider").fill(str(issued.position))
    expect(cell(page, "app", "web-2")).to_have_text("running")
    expect(details.locator(".badge")).to_have_text("running")
    expect(details).not_to_contain_text("giving up")
    page.get_by_role("slider").press("Home")
    expect(page.get_by_text("had not been applied")).to_be_visible()
    page.get_by_role("button", name="Back to live").click()
    expect(cell(page, "app", "web-2")).to_have_attribute("data-state", "failed")

    link = page.locator("#page .headline .badge")
    details.get_by_role("link", name="web-2").click()
    expect(page.get_by_role("region", name="Facts")).to_contain_text(f"arch{platform.machine()}")
    expect(link).to_have_text("online")
    fleet.controller.kill()
    expect(link).to_have_text("unknown")


def test_the_keyboard_reaches_everything(fleet, page, url):
    table = rollout(100)
    fleet.portal.call(record, fleet.home, table)
    details, press = page.get_by_label("Task details"), page.keyboard.press
    page.goto(f"{url}#stack=edge")
    expect(names(page).first).to_have_text(BROKEN)
    for _ in range(30):
        if page.evaluate("document.activeElement.id") == "grid":
            break
        press("Tab")
    press("ArrowRight")
    press("Enter")
    expect(details).to_contain_text("no space left on device")
    press("End")
    press("Enter")
    expect(details.get_by_role("heading", level=2)).to_have_text("install on edge-100")
    expect(page.locator("#cursor")).to_be_in_viewport()
    press("Escape")
    expect(details).to_be_hidden()

    press("/")
    page.keyboard.type(DARK)
    expect(page.get_by_role("rowheader")).to_have_text([f"{DARK}offline"])
    press("Tab")
    press("[")
    expect(page.get_by_role("rowheader")).to_have_text([DARK])
    expect(page).to_have_url(re.compile(f"at={table.state.position - 1}(&|$)"))
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Looking at the past")
    press("l")
    expect(page.get_by_role("button", name="offline 1")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_chosen(page, url):
    light, dark = "rgb(244, 245, 248)", "rgb(14, 17, 23)"
    page.goto(url)
    expect(page.get_by_text("No stack has been applied yet")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_narrow_window_keeps_every_step_and_the_details_in_view(fleet, page, url):
    fleet.portal.call(record, fleet.home, rollout(100))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}#stack=edge")
    expect(cell(page, "restart", BROKEN)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    cell(page, "install", BROKEN).click()
    expect(page.get_by_text("no space left on device")).to_be_in_viewport()


def test_ten_thousand_nodes_make_a_small_page_with_the_failure_first(fleet, page, url):
    fleet.portal.call(record, fleet.home, rollout(10_000))
    page.goto(url)
    expect(page.get_by_label("Needs a person")).to_contain_text(f"install on {BROKEN}")
    page.get_by_role("link", name="10,000 nodes").click()
    expect(page.get_by_text("1 to 50 of 10,000")).to_be_visible()
    page.goto(f"{url}#stack=edge")
    expect(page.locator("#summary")).to_contain_text("10,000 nodes")
    expect(names(page).first).to_have_text(BROKEN)
    expect(page.locator("#overview")).to_be_visible()
    page.get_by_label("Order of nodes").select_option("name")
    page.get_by_role("grid").press("End")
    expect(names(page).last).to_have_text("edge-10000")
    assert page.locator("*").count() < 1_500
    page.get_by_role("button", name="failed 1").click()
    expect(names(page)).to_have_text([BROKEN])


def test_twelve_parallel_steps_are_all_in_view_and_told_apart(fleet, page, url):
    steps = [f"install-package-{number}" for number in range(12)]
    listed = ", ".join(f"{step}: {{group: all, run: 'true'}}" for step in steps)
    fleet.apply(f"{{stack: wide, nodes: {{a: {{}}}}, steps: {{{listed}}}}}")
    page.goto(f"{url}#stack=wide")
    for step in steps:
        expect(page.locator("#graph").get_by_text(step, exact=True)).to_be_in_viewport(ratio=1)
    is_cut = "each => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight + 1"
    for width in (1440, 390):
        page.set_viewport_size({"width": width, "height": 900})
        labels = page.locator("#graph b, [role=columnheader]")
        expect(labels).to_have_count(25)
        assert labels.evaluate_all(f"all => all.filter({is_cut}).map(each => each.textContent)") == []
