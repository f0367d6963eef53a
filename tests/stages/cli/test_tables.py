"""Escaping and score cells in rendered tables."""

import csv
import string

from markdown_it import MarkdownIt

from stages.cli.tables import ScoreCell, Table, escape_markdown, is_best_score, render_table
from tests.support.latex import compile_table

NAMES = [
    "lr_1e-4 & 50% #2 ± 0.1",
    "[a] _b_ **c** ~~d~~ $e$ &amp;",
    "*starred",
    r"\input{missing} \\ {",
    "naïve Łódź λ=0.5 猫 🐈",
    string.punctuation,
]
SCORE_TABLE = Table(
    "A note.",
    [
        {"Model": "a", "CIDEr": ScoreCell(50.04, 1.26)},
        {"Model": "b", "CIDEr": ScoreCell(61.26, 0.5, p_value=0.009, is_best=True)},
        {"Model": "c", "CIDEr": ScoreCell(40.0, p_value=0.01)},
        {"Model": "d", "CIDEr": ScoreCell(51.0, p_value=0.05)},
    ],
)


def test_cell_text_is_escaped_and_never_parsed_as_a_number():
    texts = ["=1+1", " @sum(A1)", "-2", "a|b\n<script>\x1b[2J", "007"]
    table = Table("", [{"text": text, "number": -1.5} for text in texts])
    rows = list(csv.reader(render_table(table, "csv").splitlines()))[1:]
    assert [row[0] for row in rows] == ["'=1+1", "'@sum(A1)", "'-2", "a|b <script> [2J", "007"]
    assert {row[1] for row in rows} == {"-1.5"}
    assert r"| a\|b \<script> \[2J |" in render_table(table, "markdown")
    assert "007" in render_table(Table("", table.rows[-1:]), "markdown")


def test_markdown_displays_names_and_headers_literally():
    table = Table("", [{"a_b|*c*": name} for name in NAMES])
    parser = MarkdownIt().enable(["table", "strikethrough"])
    cells = [token.children for token in parser.parse(render_table(table, "markdown"))]
    actual = [(token.type, token.content) for cell in filter(None, cells) for token in cell]
    assert actual == [("text", text) for text in ["a_b|*c*", *NAMES]]


def test_score_cells_show_the_deviation_the_best_and_the_significance():
    def list_cells(table_format, separator):
        lines = render_table(SCORE_TABLE, table_format).splitlines()
        return [
            line.strip("|\\").split(separator)[1].strip() for line in lines if separator in line
        ]

    assert list_cells("markdown", "|")[2:] == ["50.0 ± 1.3", "**61.3** ± 0.5‡", "40.0†", "51.0"]
    assert list_cells("latex", "&")[1:] == [
        r"50.0 $\pm$ 1.3",
        r"\textbf{61.3} $\pm$ 0.5\rlap{$^\ddagger$}",
        r"40.0\rlap{$^\dagger$}",
        "51.0",
    ]
    assert render_table(SCORE_TABLE, "csv").splitlines() == [
        "Model,CIDEr,CIDEr SD,CIDEr p",
        "a,50.04,1.26,",
        "b,61.26,0.5,0.009",
        "c,40.0,,0.01",
        "d,51.0,,0.05",
    ]


def test_scores_that_are_displayed_as_equal_are_both_best():
    scores = [61.26, 61.34, 61.24]
    assert [is_best_score(score, scores) for score in scores] == [True, True, False]
    assert not is_best_score(61.26, [61.26])


def test_latex_compiles_with_any_character_and_typesets_names_literally(tmp_path, skip_or_fail):
    characters = "".join(map(chr, [*range(0x500), *range(0x1E00, 0x2300)]))
    names = [*NAMES, *(characters[start : start + 64] for start in range(0, len(characters), 64))]
    rows = [{"Model_1 & %": name, "CIDEr": SCORE_TABLE.rows[1]["CIDEr"]} for name in names]
    source = render_table(Table("A note\n\\undefined", rows + SCORE_TABLE.rows), "latex")
    assert r"lr\_1e-4 \& 50\% \#2 $\pm$ 0.1" in source
    assert r"naïve Łódź $\lambda$=0.5 {\ifdefined\Umathcode 猫\else[U+732B]\fi}" in source
    assert "Missing character" not in compile_table(source, tmp_path, skip_or_fail)


def test_escaped_note_renders_as_its_text():
    note = escape_markdown("__init__.py <b>\x1b")
    assert MarkdownIt().renderInline(note) == "__init__.py &lt;b&gt; "
