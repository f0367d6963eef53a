"""The report in a real browser, for a dataset whose text contains markup."""

import json
import re
import shutil

import pandas as pd
import pytest

from tests.support.markup_dataset import (
    CAPTION_SUFFIX,
    NAME_PREFIX,
    TALL_IMAGE,
    TALL_IMAGE_SIZE,
    create_markup_workspace,
)

REPORT = "data/report.html"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = create_markup_workspace(tmp_path_factory.mktemp("report"))
    workspace.run_stages()
    return workspace


@pytest.fixture(scope="module")
def browser(skip_or_fail):
    from playwright.sync_api import sync_playwright

    names = ("chromium", "google-chrome", "chromium-browser")
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        skip_or_fail("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def open_page(browser, path, **options):
    """Return the page, and a list that collects its errors, dialogs and console messages."""
    page = browser.new_page(offline=True, **options)
    events = []
    for event_name in ("pageerror", "dialog", "console", "requestfailed"):
        page.on(event_name, lambda event: events.append(event))
    page.goto(path.as_uri())
    return page, events


def test_page_shows_scores_curves_and_escaped_text(workspace, browser):
    page, events = open_page(browser, workspace.directory / REPORT)
    assert (page.title(), page.locator("script").count(), events) == ("dualcap report", 2, [])
    metrics = workspace.read_json("metrics/test.json")
    low, high = metrics["intervals"]["scst"]["CIDEr"]
    expected_cell = f"{metrics['scst']['CIDEr']:.1f}\n{low:.1f}\N{EN DASH}{high:.1f}"
    assert expected_cell in page.locator("table").first.inner_text()
    assert page.locator(".charts svg").first.locator("circle").count() == 4

    table = pd.read_parquet(workspace.directory / "data/scores/test.parquet")
    table = table[table["system"] == "scst-seed-1"]
    best_row = table.loc[table["CIDEr"].idxmax()]
    card = page.locator("article").first
    assert card.locator("h3").inner_text() == best_row["image_id"]
    assert best_row["image_id"].startswith(NAME_PREFIX)
    assert CAPTION_SUFFIX.strip() in card.locator("li").first.inner_text()
    assert card.locator("[data-caption='1']").all_inner_texts() == best_row["caption"].split()
    assert card.locator("img").first.evaluate("image => image.naturalWidth") > 0


def assert_shows_attention(card, word_index):
    """Assert that the SCST caption's word at `word_index` alone is selected, and is drawn."""
    selected = card.locator("[aria-current]")
    assert selected.get_attribute("data-caption") == "1"
    assert selected.get_attribute("data-word") == str(word_index)
    weights = json.loads(card.get_attribute("data-image"))["attention"][1]["grids"][word_index]
    cells = card.locator("[data-stream=grids] rect").all()
    opacities = [float(cell.get_attribute("opacity")) for cell in cells]
    assert opacities == pytest.approx([0.6 * (1 - weight / max(weights)) for weight in weights])
    assert card.locator("rect.box").count() > 0


def test_rarest_word_has_an_attention_map_until_another_is_hovered(workspace, browser):
    page, events = open_page(browser, workspace.directory / REPORT)
    card = page.locator("article").first
    words = card.locator("[data-caption='1']").all_inner_texts()
    vocabulary = workspace.read_json("data/vocab/vocabulary.json")
    rarest_index = words.index(max(words, key=vocabulary.index))
    assert_shows_attention(card, rarest_index)
    other_index = (rarest_index + 1) % len(words)
    card.locator(f"[data-caption='1'][data-word='{other_index}']").hover()
    assert_shows_attention(card, other_index)
    assert card.locator("svg").first.is_visible()
    page.get_by_label("Show attention").uncheck()
    assert (card.locator("svg").first.is_visible(), events) == (False, [])


def test_page_describes_the_run_and_marks_the_kept_epoch(workspace, browser):
    page, _ = open_page(browser, workspace.directory / REPORT)
    header = page.locator("#header").inner_text()
    splits = pd.read_parquet(workspace.directory / "data/catalog/splits.parquet")["split"]
    for split, label in [("train", "training"), ("val", "validation"), ("test", "test")]:
        assert f"{(splits == split).sum()} {label} images" in header
    assert "Grid backbone\nseeded" in header
    [record] = workspace.read_json("data/models/seed-1/xe/model.json")["training"]
    hyperparameters = page.get_by_label("XE", exact=True).inner_text()
    assert f"Kept epoch\n{record['best']['epoch']} of 4" in hyperparameters
    assert f"Learning rate\n{record['params']['learning_rate']:g}" in hyperparameters
    marker = page.get_by_label("XE validation CIDEr").locator(".kept")
    assert f"epoch {record['best']['epoch']}:" in marker.text_content()


def test_commit_is_shown_but_is_not_part_of_the_out(workspace, browser, tmp_path):
    copy = workspace.copy_to(tmp_path / "copy")
    copy.commit()
    copy.run("git", "switch", "--create", '</script>"branch')
    copy.set_param("xe.patience", 77)
    copy.run_stages("report")
    assert (copy.directory / REPORT).read_bytes() == (workspace.directory / REPORT).read_bytes()
    commit = copy.run("git", "rev-parse", "--short", "HEAD").strip()
    page, _ = open_page(browser, copy.directory / REPORT)
    assert page.locator("#commit").inner_text() == (
        f'Generated at {commit} (</script>"branch), with uncommitted changes to params.yaml.'
    )


def test_mobile_layout_has_no_overflow_and_supports_taps(workspace, browser):
    options = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
    page, _ = open_page(browser, workspace.directory / REPORT, **options)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("td").first.bounding_box()["x"] < 200
    assert page.locator("thead th").nth(1).inner_text() == "CIDEr"
    page.locator("button").first.tap()
    assert page.locator("button").first.get_attribute("aria-current")
    assert page.locator("article").first.locator("[data-stream=grids] rect").count() == 9


def test_tall_image_and_its_overlay_have_the_aspect_ratio_of_the_file(workspace, browser):
    page, _ = open_page(browser, workspace.directory / REPORT)
    card = page.locator("article", has_text=TALL_IMAGE)
    image_box = card.locator("img").first.bounding_box()
    width, height = TALL_IMAGE_SIZE
    assert image_box["height"] == pytest.approx(image_box["width"] * height / width, abs=1)
    assert 100 < image_box["height"] < page.viewport_size["height"]
    assert card.locator("svg").first.bounding_box() == image_box


def test_attention_maps_work_without_source_images(workspace, browser, tmp_path):
    copy = workspace.copy_to(tmp_path / "copy")
    source_path = copy.directory / "data/download/source.json"
    source_path.write_text('{"source": "folder", "photos": null}')
    copy.run_stages("report")
    page, events = open_page(browser, copy.directory / REPORT)
    page.locator("button").first.hover()
    assert (page.locator("img").count(), events) == (0, [])
    assert page.locator("[data-stream=grids] rect").first.bounding_box()["height"] > 20


def test_copied_page_explains_its_missing_images(workspace, browser, tmp_path):
    page, _ = open_page(browser, workspace.directory / REPORT)
    assert page.locator("#missing-images").is_hidden()
    shutil.copyfile(workspace.directory / REPORT, tmp_path / "report.html")
    page, _ = open_page(browser, tmp_path / "report.html")
    assert page.locator("img").count() == 0
    assert page.locator("#missing-images").is_visible()
    assert "only in the workspace" in page.locator("#commit").inner_text()


def test_header_counts_dropped_duplicates(workspace, browser):
    page, _ = open_page(browser, workspace.directory / REPORT)
    header = page.locator("#header").inner_text()
    assert "Dropped from train as copies of held-out images: 1." in header
    exclusions = pd.read_parquet(workspace.directory / "data/catalog/exclusions.parquet")
    assert exclusions[["image_id", "duplicate_of"]].to_numpy().tolist() == [
        [f"{NAME_PREFIX}train-copy.png", f"{NAME_PREFIX}test-0000.png"]
    ]


@pytest.mark.slow
def test_dvc_push_uploads_no_image_and_git_finds_the_commit(tmp_path):
    workspace = create_markup_workspace(tmp_path)
    workspace.run_repro()
    workspace.run("dvc", "remote", "add", "--default", "team", tmp_path / "remote")
    workspace.run("dvc", "push", "--run-cache")
    uploads = [path.read_bytes() for path in (tmp_path / "remote").rglob("*") if path.is_file()]
    assert (workspace.directory / REPORT).read_bytes() in uploads
    image_markers = (b"data:image", b"\x89PNG\r\n", b"JFIF\0")
    assert not [marker for marker in image_markers for content in uploads if marker in content]
    assert ".jpg" not in workspace.run("git", "add", "--dry-run", ".")

    workspace.commit()
    command = re.search("<code>(git log .+)</code>", (workspace.directory / REPORT).read_text())[1]
    assert workspace.run(*command.split()) == workspace.run("git", "log", "--oneline", "-1")
