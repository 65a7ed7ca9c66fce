"""The built site, in a browser that reaches nothing but the site. `make test-site` builds it first."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

import utils
from tools.notebooks import BOOK, ROOT, notebooks

pytestmark = pytest.mark.slow

SITE = ROOT / "_build" / "html"
SOURCES = [*notebooks(), *sorted(BOOK.glob("*.md")), *sorted(BOOK.glob("appendix/*.md"))]
PHONE = {"width": 375, "height": 700}

# Whatever passes the screen's right edge with no scrolling box around it.
CUT_OFF = """() => {
  const scrolls = box => box.matches("article *") && (
    (/auto|scroll/.test(getComputedStyle(box).overflowX) && box.getBoundingClientRect().right <= innerWidth)
    || scrolls(box.parentElement));
  return [...document.querySelectorAll("article :is(mjx-math, table, img, pre, code, p, dt)")]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth && !scrolls(each))
    .map(each => each.outerHTML.slice(0, 200));
}"""
MEASURE_PICTURE = """img => [
  img.alt, img.naturalWidth, img.getBoundingClientRect().width,
  parseInt(img.getAttribute("width") ?? img.style.width) || 0
]"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def built(source):
    return SITE / source.relative_to(ROOT).with_suffix(".html")


@pytest.fixture(scope="module")
def address():
    """GitHub Pages serves a site from a subfolder, and so does this."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=SITE.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{SITE.name}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("google-chrome") or shutil.which("chromium")
    assert program, "put Chromium or Chrome on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser, address):
    """Opens a page of the site. Any error in the console, or request for another site, fails the test."""
    problems, pages = [], []

    def refuse(route):
        problems.append(f"asked for {route.request.url}")
        route.abort()

    def visit(path, **options):
        pages.append(page := browser.new_page(**options))
        page.route(lambda url: not url.startswith(address), refuse)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda said: said.type == "error" and problems.append(f"{said.text} {said.location}"))
        page.goto(address + path.relative_to(SITE).as_posix())
        page.evaluate("window.MathJax?.startup?.promise.then(() => document.fonts.ready).then(() => null)")
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_page_renders_whole_on_a_phone_in_dark_mode(visit, source):
    page = visit(built(source), viewport=PHONE, color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.locator("article details").evaluate_all("all => all.forEach(folded => folded.open = true)")

    assert page.locator("article .math:not(:has(mjx-container))").all_inner_texts() == []
    # MathJax shows an unknown command as red text, and not as an error.
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").evaluate_all("all => all.map(e => e.outerHTML)") == []

    for picture in page.locator("article img").all():
        alt, loaded, shown, meant = picture.evaluate(MEASURE_PICTURE)
        assert alt and loaded
        assert shown >= 0.6 * meant, f"too small to read: {alt}"

    assert page.evaluate(CUT_OFF) == []
    starts = page.locator("article div.math mjx-math").evaluate_all("all => all.map(e => e.getBoundingClientRect().x)")
    assert min(starts, default=0) >= 0, "an equation starts off the screen"
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)
def test_each_picture_has_the_alt_text_and_width_that_its_notebook_stores(visit, source):
    outputs = [output for cell in json.loads(source.read_bytes())["cells"] for output in cell.get("outputs", [])]
    stored = [output["metadata"]["image/png"] for output in outputs if "image/png" in output.get("data", {})]
    page = visit(built(source))
    shown = [picture.evaluate(MEASURE_PICTURE) for picture in page.locator(".cell_output img").all()]
    assert [{"alt": alt, "width": width} for alt, _, _, width in shown] == stored
    assert page.locator(".alt-text").count() == 0, "a screen reader would hear the alt text twice"


def test_every_link_within_the_site_leads_somewhere():
    pages = {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in map(built, SOURCES)}
    broken = []
    for path, page in pages.items():
        for link in (urlsplit(tag["href"]) for tag in page.select("a[href]")):
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            anchored = not link.fragment or target not in pages or pages[target].find(id=unquote(link.fragment))
            if not link.scheme and not (target.is_file() and anchored):
                broken.append((path.name, link.geturl()))
    assert broken == []


def test_the_menu_opens_on_a_phone(visit):
    page = visit(built(BOOK / "index.md"), viewport=PHONE)
    page.locator(".primary-toggle:visible").click()
    page.get_by_role("link", name="Notation", exact=True).click(timeout=10_000)
    expect(page.locator("article h1")).to_contain_text("Notation")


def test_search_finds_gae(visit):
    page = visit(SITE / "search.html")
    page.locator("main input[type=search]").fill("GAE")
    page.keyboard.press("Enter")
    expect(page.locator("#search-results a[href*='01_policy_gradients']").first).to_be_visible(timeout=30_000)


@pytest.mark.parametrize("folded", ["details:not(.hide)", ".tag_hide-cell details"], ids=["in words", "in code"])
def test_solutions_unfold(visit, folded):
    solution = visit(built(notebooks("01")[0])).locator(f"#exercises {folded}").first
    answer = solution.locator("> :not(summary)").first
    expect(answer).to_be_hidden()
    solution.locator("summary").click()
    expect(answer).to_be_visible()


@pytest.mark.parametrize("source", notebooks(), ids=lambda path: path.stem)
def test_a_notebooks_page_links_its_colab_copy_under_the_title(source):
    link = BeautifulSoup(built(source).read_bytes(), "html.parser").select_one("h1 + p.colab a[download]")
    copy = json.loads((built(source).parent / link["href"]).read_bytes())
    assert link["download"] == source.name and "set-up" in [cell["id"] for cell in copy["cells"]]


def test_the_api_page_describes_every_public_name():
    page = BeautifulSoup(built(BOOK / "appendix" / "api.md").read_bytes(), "html.parser")
    entries = {name: page.find("dt", id=f"utils.{name}") for name in utils.__all__}
    assert [name for name, entry in entries.items() if not entry or not entry.find_next("dd").text.strip()] == []
