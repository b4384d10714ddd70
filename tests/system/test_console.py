"""The console, in real Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.admin import bodies, dead_letter, fill, get, post, stomp
from tests.support.brokers import HOST, PATIENCE, wait_until
from tests.support.chromium import chromium, new_page
from tests.support.networks import Groups, to
from tests.support.replicas import add_replicas, start_in_sync
from tests.support.spark import Driver

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"
LOGIN = {"name": "root", "password": "secret", "groups": ["admins"]}

pytestmark = pytest.mark.xdist_group("console")
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture
def visit():
    """Opens a broker's console. A script error, or a breach of its policy, fails the test."""
    troubles = []

    def open_page(broker, place="", **options):
        page = new_page(browser, **options)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda m: "Failed to load resource" in m.text or troubles.append(m.text))
        page.on("request", lambda r: r.url.startswith(f"http://{HOST}:") or troubles.append(r.url))
        response = page.goto(f"http://{HOST}:{broker.admin_port}/{place}")
        assert (
            "default-src 'none'; script-src 'self';" in response.headers["content-security-policy"]
        )
        return page

    with chromium() as browser:
        open_page.browser = browser
        yield open_page
    assert troubles == []


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def test_the_console_follows_a_takeover(tmp_path, visit):
    with Groups(tmp_path) as groups:
        a, b = groups.new().pair(network=[to(groups.single("far"))])
        fill(a, "orders", ["kept"])
        on_b = visit(b)
        expect(on_b.locator("h1")).to_have_text("This group is healthy")
        expect(on_b.locator("#banner")).to_contain_text("This is a standby")
        on_a = visit(b, "#/destination?name=orders")
        expect(on_a.locator("main")).to_contain_text("Messages are browsed on the master")
        on_a.get_by_role("link", name="Open the master’s console").click()
        expect(on_a.locator("td.preview")).to_have_text("kept")
        assert f":{a.admin_port}/" in on_a.url

        a.kill()
        expect(on_a.locator("#banner")).to_contain_text("did not answer")
        expect(on_b.locator("#identity .pill")).to_have_text("master")
        expect(on_b.locator(".timeline li").first).to_contain_text("b became master")
        expect(on_b.locator(".timeline li").first).to_contain_text("'a' died")
        expect(on_b.locator(".verdict")).to_contain_text("No standby is ready")
        expect(on_b.locator(".picture .box.good .name")).to_have_text("far")

        a.start()
        expect(on_a.locator("#banner")).to_contain_text("go to b")
        expect(on_b.locator("h1")).to_have_text("This group is healthy")
        press(on_b, "Hand over…")
        press(on_b, "Hand over")
        expect(on_b.locator(".timeline li").first).to_contain_text("'b' handed the role over")
        expect(on_a.locator("td.preview")).to_have_text("kept")


def test_a_replicated_group_is_drawn_by_name_for_an_admin(brokers, visit):
    members = add_replicas(brokers, on_peer_loss="takeover", settings={"users": [LOGIN]})
    master, standby = start_in_sync(members)
    page = visit(master, http_credentials={"username": "root", "password": "secret"})
    expect(page.locator(".picture .box.good")).to_contain_text(f"{standby.name}Standby, in sync")
    standby.kill()
    expect(page.locator(".picture .box.absent")).to_contain_text("Unreachable")


def test_markup_is_only_ever_text(brokers, visit):
    broker = brokers.start(name=MARKUP[-14:])
    message = {"body": MARKUP, "properties": {MARKUP: MARKUP}, "correlation_id": MARKUP}
    post(broker, "messages/send", destination=MARKUP, **message)
    client = stomp(broker, client_id=MARKUP)
    client.subscribe(
        f"/topic/{MARKUP}", {"activemq.subscriptionName": MARKUP}, selector=f"a = '{MARKUP}'"
    )
    page = visit(broker)

    def check(selector, times=1):
        expect(page.locator(selector).filter(has_text=MARKUP)).to_have_count(times)
        assert page.locator("#planted, main img, dialog img").count() == 0

    expect(page.locator(".timeline b")).to_have_text(broker.name)
    page.get_by_role("link", name="Connections").click()
    check("td")
    page.get_by_role("link", name="Subscriptions").click()
    check("td", 4)
    page.get_by_role("link", name="Spark cursors").click()
    expect(page.locator(".empty")).to_contain_text("No Spark query")
    with ThreadPoolExecutor() as pool:  # This thread has Playwright's event loop.
        pool.submit(
            lambda: Driver(broker.url, [], cursor=MARKUP, destination=MARKUP).batch()
        ).result()
    check("td", 2)
    press(page, "Drop…")
    check("dialog h2")
    press(page, "Drop")
    expect(page.locator("#toast")).to_contain_text("1 message requeued")
    page.get_by_role("link", name="Destinations").click()
    check("td a", 2)
    page.locator("td a").first.click()
    check("h1")
    check("td.preview")
    page.locator("button.link").click()
    check("dialog dt, dialog dd, dialog pre", 5)
    press(page, "Purge…")
    check("dialog h2")


def test_an_operator_sends_searches_retries_and_purges(broker, visit):
    fill(broker, "orders", [f"order {number}" for number in range(30)], region="eu")
    dead_letter(broker, "orders", ["too late"])
    wait_until(lambda: get(broker, "overview")["totals"]["dead_letters"], "a dead letter")
    page = visit(broker, "#/destination?name=ActiveMQ.DLQ")
    rows, toast = page.locator("td.preview"), page.locator("#toast")
    press(page, "Retry all…")
    press(page, "Retry")
    expect(toast).to_have_text("Retried 1 message.")

    page.get_by_role("link", name="Destinations").click()
    page.get_by_role("link", name="orders").click()
    expect(rows).to_have_count(25)
    press(page, "Send…")
    page.get_by_label("Body", exact=True).fill("by hand")
    page.get_by_label("Properties").fill("region=us")
    press(page, "Send")
    expect(toast).to_contain_text("Sent ID:")
    press(page, "Next")
    expect(rows.last).to_have_text("by hand")

    page.get_by_placeholder("Selector").fill("region =")
    press(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("selector", ignore_case=True)
    page.get_by_placeholder("Selector").fill("region = 'eu'")
    press(page, "Search")
    press(page, "Purge matches…")
    press(page, "Cancel")
    assert len(bodies(broker, "orders")) == 32
    press(page, "Purge matches…")
    press(page, "Purge")
    expect(toast).to_have_text("Purged 30 messages.")
    assert bodies(broker, "orders") == ["too late", "by hand"]


def test_an_image_on_another_site_cannot_run_a_jolokia_operation(brokers, visit):
    """Over plain HTTP, to a name other than localhost, a browser sends no Sec-Fetch-Site."""
    broker = brokers.start(admin_hosts=["mq.test"])
    fill(broker, "orders", ["kept"])
    queue = (
        "org.apache.activemq:type=Broker,brokerName=a,destinationType=Queue,destinationName=orders"
    )
    page = new_page(visit.browser)
    page.goto(f"http://elsewhere.test:{broker.admin_port}/health/live")
    purge = f"http://mq.test:{broker.admin_port}/api/jolokia/exec/{queue}/purge"
    page.evaluate(
        "(src) => new Promise((onerror) => Object.assign(new Image(), { onerror, src }))", purge
    )
    assert "may not run an operation" in page.goto(purge).text()
    assert bodies(broker, "orders") == ["kept"]
