"""The report: one HTML file that needs no other, and each figure as a PNG."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jinja2

from ..results import Results, in_memory, is_probe, tabulate_folder, write_tables
from ..storage.folder import Manifest, OutputFolder, package_versions
from ..storage.runs import Outcome
from ..storage.tables import as_csv
from . import comparison
from .content import Content
from .probe import probe_content
from .probe_figures import probe_figures
from .study import study_content, study_figures
from .style import Picture


def publish_results(
    folder: OutputFolder,
    facts: Manifest | None = None,
    *,
    outcomes: Mapping[str, Outcome] | None = None,
    files: Iterable[str] = (),
) -> Results:
    """The last step of `run`, `eval` and `probe`: from the scores in a folder to its tables and its report."""
    folder.note((facts or {}) | {"versions": package_versions()})
    results = tabulate_folder(folder.path, folder.manifest, outcomes)
    return save_results(results, folder, files) if folder.kept else in_memory(results)


def save_results(results: Results, folder: OutputFolder, files: Iterable[str]) -> Results:
    """Write the tables and the report, and finish the folder. `files` are those that were appended to."""
    write_tables(results, folder)
    draw_report([results], folder)
    if is_probe(results.manifest) and len(compared := comparison.within_probe([results])):
        folder.write(comparison.TABLE, as_csv(compared))
    folder.finish({}, files)
    return replace(results, manifest=folder.manifest)


def content_of(folders: Sequence[Results]) -> Content:
    return probe_content(folders) if is_probe(folders[0].manifest) else study_content(folders)


def figures_of(folders: Sequence[Results]) -> list[Picture]:
    return probe_figures(folders) if is_probe(folders[0].manifest) else study_figures(folders)


def draw_report(folders: Sequence[Results], out: OutputFolder) -> None:
    title = ", ".join(dict.fromkeys(each.manifest["name"] for each in folders))
    write_page(out, title, content_of(folders), figures_of(folders), [each.manifest for each in folders])


def write_page(
    out: OutputFolder, title: str, content: Content, pictures: list[Picture], manifests: list[dict[str, Any]]
) -> None:
    for picture in pictures:
        out.write(f"{picture.name}.png", picture.png)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("eval_harness.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        title=title, content=content, pictures=pictures, manifests=manifests
    )
    out.write("report.html", page)
