"""Compile a LaTeX table as a paper would include it."""

import shutil
import subprocess

DOCUMENT = r"""\documentclass{article}
\usepackage{booktabs}
\begin{document}
\input{table}
\end{document}
"""


def compile_table(source, directory, skip_or_fail):
    """Assert that pdflatex compiles the table `source` in `directory`, and return its log."""
    if not shutil.which("pdflatex"):
        skip_or_fail("pdflatex is not on the PATH")
    (directory / "table.tex").write_text(source, encoding="utf-8")
    (directory / "paper.tex").write_text(DOCUMENT)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True)
    log = (directory / "paper.log").read_text(encoding="utf-8", errors="replace")
    assert process.returncode == 0, log
    assert (directory / "paper.pdf").is_file()
    return log
