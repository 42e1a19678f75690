"""Filling in a page's template, which may use the style sheet and the macros in this folder."""

import html
from pathlib import Path

import jinja2
from markupsafe import Markup

from rankpin.common.formatting import printable
from rankpin.jobs.report import tables


def fill(template: Path, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "body": _body}
    return environment.get_template(template.name).render(values)


def _body(table: tables.Table) -> Markup:
    """A table's rows. A loop in the template takes several times as long."""
    cells = ('<td class="n">{}</td>' if h in table.right else "<td>{}</td>" for h in table.headers)
    line = f"<tr>{''.join(cells)}</tr>"
    return Markup("\n".join(line.format(*map(html.escape, row)) for row in table.rows))
