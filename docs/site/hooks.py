"""MkDocs hooks, which show the repository's own pages as a repository browser would."""

import html
import re
from pathlib import Path

from math_core import LatexError, LatexToMathML
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from example_pages import EXAMPLES, ROOT, page_of

_PAGES = ("README.md", "CHANGELOG.md", "config/README.md", "docs/*.md", "docs/examples/*.md")
_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.DOTALL)
_CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
_log = get_plugin_logger("fedgc")


class _SourcePage(File):
    """A file that is no Markdown, shown as a page so that links to it still lead somewhere."""

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the pages, the examples and whatever they link to, each at its own path."""
    pages = {path: _text(path) for pattern in _PAGES for path in ROOT.glob(pattern)}
    pages |= {example: page_of(example) for example in EXAMPLES}
    targets = {(page.parent / x).resolve() for page in pages for x in _LINK.findall(pages[page])}
    for path in sorted({*pages, *filter(Path.is_file, targets)}):
        files.append(_site_file(path, pages.get(path), config))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Spell out GitHub's short forms: a folder for its README, and a formula in backticks."""
    markdown = _LINK.sub(lambda link: link[0] + "README.md" * link[1].endswith("/"), markdown)
    return re.sub(r"\$`([^`]+)`\$", r"$\1$", markdown)


def on_page_content(content: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Turn formulas into MathML, which a browser draws without a script or a network."""
    tables = re.split(r"(<table>.*?</table>)", content, flags=re.DOTALL)
    # In a table, \| is an escaped bar and no norm.
    tables[1::2] = [
        _FORMULA.sub(lambda formula: formula[0].replace(r"\|", "|"), x) for x in tables[1::2]
    ]
    return _FORMULA.sub(lambda formula: _mathml(formula[1], formula[2], page), "".join(tables))


def _site_file(path: Path, markdown: str | None, config: MkDocsConfig) -> File:
    uri = path.relative_to(ROOT).as_posix()
    if path.suffix in (".png", ".svg"):
        return File.generated(config, uri, abs_src_path=str(path))
    inclusion = InclusionLevel.INCLUDED if markdown else InclusionLevel.NOT_IN_NAV
    if path.suffix == ".md":
        return File.generated(config, uri, content=_text(path), inclusion=inclusion)
    markdown = markdown or f"# {uri}\n\n````{path.suffix[1:]}\n{_text(path)}````"
    return _SourcePage.generated(config, uri, content=markdown, inclusion=inclusion)


def _mathml(tag: str, escaped: str, page: Page) -> str:
    latex = html.unescape(escaped)
    try:
        mathml = _CONVERTER.convert_with_local_state(latex, displaystyle=tag == "div")
    except LatexError as error:
        _log.warning("%s: %s, in the formula %s", page.file.src_uri, error, latex)
        return escaped
    return f'<{tag} class="arithmatex">{mathml}</{tag}>'


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
