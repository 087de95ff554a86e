"""The HTML report, in a real browser at a phone's width."""

import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.oracles import coco_file, random_boxes

NAMES = ("<script>document.title='ran'</script>", '"><img src=x>', "交通标志 $x^$ {{ 7 * 7 }}", "w" * 90)
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.mark.parametrize("command", ["audit", "fit"])
def test_the_page_is_self_contained_and_keeps_names_as_text(command, cli, tmp_path, rng):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    data = coco_file(
        tmp_path / "a.json", random_boxes(rng, 200, 640, 640, 12), labels=rng.integers(0, 4, 200), names=NAMES
    )
    for index in range(0, len(data), 2):
        Image.new("RGB", (640, 640), "green").save(tmp_path / f"{index}.jpg")
    assert cli(command, data.source, "--report", tmp_path / "report.html").status == 0

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        page, requests = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert (page.title(), page.locator("script").count()) == ("Anchors for a.json", 0)
        assert set(NAMES) <= set(page.locator("td.name").all_inner_texts())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (
            1 if command == "audit" else 3
        )
        assert 0 < page.locator("svg image").count() < page.locator("svg").count()


def test_control_characters_never_reach_the_terminal(cli, tmp_path, rng):
    data = coco_file(tmp_path / "a.json", random_boxes(rng, 20), names=("\x1b[2J[red]x",))
    out = cli("audit", data.source).out
    assert "\\x1b[2J[red]x" in out
    assert "\x1b" not in out
