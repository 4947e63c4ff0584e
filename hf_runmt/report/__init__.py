"""One self-contained HTML page for a run or a comparison, made from the files in its folder."""

from pathlib import Path

import jinja2

from hf_runmt.files import write_text
from hf_runmt.formats import COMPARISON, REPORT, RUN
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import writes_right_to_left
from hf_runmt.report.contents import comparison_contents, run_contents

__all__ = ["write_report"]


def write_report(folder: Path) -> Path:
    if COMPARISON.read(folder):
        contents = comparison_contents(folder)
    elif RUN.read(folder):
        contents = run_contents(folder)
    else:
        raise UserError(f"{folder} is not the --output_dir of a run or a comparison.")
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hf_runmt.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["direction"] = lambda language: "rtl" if writes_right_to_left(language) else "auto"
    page = pages.get_template("page.html").render(name=folder.resolve().name, **contents)
    write_text(folder / REPORT, page)
    return folder / REPORT
