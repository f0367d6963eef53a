"""The docs against the repository: links, anchors, paths, symbols and the CLI reference."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from docs import cli
from tests.support.imports import ROOT

MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "dualcap/pretrained/README.md",
    *MANUAL_PAGES,
]
SOURCE_DIRECTORIES = ("benchmarks", "docs", "dualcap", "pipeline", "presets", "stages", "tests")
REPOSITORY_PATH_PATTERN = re.compile(rf"(?:\.ci|{'|'.join(SOURCE_DIRECTORIES)})/[\w./-]*")
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def list_inline_tokens(page):
    return [child for token in parse_page(page) for child in token.children or []]


def list_code_spans(page):
    return [token.content for token in list_inline_tokens(page) if token.type == "code_inline"]


def list_relative_links(page):
    urls = [token.attrs["href"] for token in list_inline_tokens(page) if token.type == "link_open"]
    urls += re.findall(r'<img src="(.+?)"', page.read_text(encoding="utf-8"))
    return [url for url in urls if not urlsplit(url).scheme]


def list_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    tokens = parse_page(page)
    headings = [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_valid_link(page, url):
    path, _, anchor = url.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("docs/tutorials.md#1-reproduce-dcct-on-coco", True),
        ("docs/cli.md#dualcap-init", True),
        ("#train", True),
        ("docs/missing.md", False),
        ("docs/tutorials.md#missing", False),
        ("#missing", False),
    ],
)
def test_link_checker_detects_missing_files_and_anchors(url, expected):
    assert is_valid_link(ROOT / "README.md", url) == expected


@for_each_page
def test_relative_links_resolve(page):
    assert [url for url in list_relative_links(page) if not is_valid_link(page, url)] == []


@for_each_page
def test_repository_paths_exist(page):
    """NAME is a placeholder, so only the directory that contains it must exist."""
    paths = filter(REPOSITORY_PATH_PATTERN.fullmatch, list_code_spans(page))
    assert [path for path in paths if not (ROOT / path.partition("NAME")[0]).exists()] == []


@for_each_page
def test_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    commands = [span for span in list_code_spans(page) if span.startswith("make ")]
    assert [command for command in commands if command.split()[1] not in targets] == []


def test_readme_links_to_every_manual_page():
    links = {Path(urlsplit(url).path) for url in list_relative_links(ROOT / "README.md")}
    assert {page.relative_to(ROOT) for page in MANUAL_PAGES} <= links


def test_equation_tables_name_existing_symbols():
    text = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
    references = re.findall(r"`(pipeline/\S+\.py)`: ([^|;]+)", text)
    assert references
    for path, symbols in references:
        source = (ROOT / path).read_text(encoding="utf-8")
        for name in re.findall(r"\w+", symbols):
            assert re.search(rf"(class |def |self\.){name}\b", source), f"{path} lacks {name}"


def test_pages_named_in_source_code_exist():
    files = [file for name in SOURCE_DIRECTORIES for file in (ROOT / name).rglob("*.py")]
    files += [ROOT / "Makefile", ROOT / "params.yaml"]
    broken_references = [
        f"{file.relative_to(ROOT)}: {url}"
        for file in files
        if file.name != Path(__file__).name
        for url in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
        if not is_valid_link(ROOT / "README.md", url)
    ]
    assert broken_references == []


def test_cli_reference_is_current():
    actual = cli.PAGE_PATH.read_text(encoding="utf-8")
    assert actual == cli.render_page(), "Run `python -m docs.cli`."
