"""A table of contents, made from the headings that a page turned out to have."""

import re

from markupsafe import Markup

# Users' text is escaped by now, so every tag is the templates' own. An h3 needs an id to be listed.
_HEADING = re.compile(r'<h2(?: id="([^"]+)")?>(.*?)</h2>|<h3 id="([^"]+)">(.*?)</h3>', re.DOTALL)


def with_contents(page: Markup) -> Markup:
    """The contents stand before the first heading, so that the page still opens with its answer."""
    entries: list[str] = []

    def anchored(heading: re.Match[str]) -> str:
        tag, title = heading[0][1:3], heading[2] or heading[4]
        anchor = (
            heading[1] or heading[3] or "section-" + "-".join(re.findall(r"\w+", title.lower()))
        )
        entries.append(f'<li class="{tag}"><a href="#{anchor}">{title}</a></li>\n')
        return f'<{tag} id="{anchor}">{title}</{tag}>'

    answer, first, rest = _HEADING.sub(anchored, str(page)).partition("<h2")
    contents = f'<nav aria-label="Contents"><b>Contents</b><ul>\n{"".join(entries)}</ul></nav>\n'
    return Markup(answer + contents + first + rest)
