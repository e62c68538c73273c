"""The report: one HTML file that needs no network, and its short form for notebooks."""

import json
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from unbraid.base.errors import counted
from unbraid.base.files import atomic
from unbraid.base.findings import DETECTED, Findings, MeasuredEffects
from unbraid.base.omission import Omission
from unbraid.base.plaintext import some_names
from unbraid.base.version import __version__
from unbraid.base.vocabulary import Vocabulary
from unbraid.report.parts import SHOWN_ENRICHMENT, effects_part, model_part, opening
from unbraid.report.svg import view_address
from unbraid.report.tables import Tables

TITLES = {"latent": "Latents", "confounded": "Feature network"}
PACKAGES = ("numpy", "scipy", "pandas")  # those that a fit's numbers depend on
# A label such as CD3/CD28 has a slash too, but neither starts nor ends as a path does.
_PATH = re.compile(r"(?:[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]).+|.*[/\\].*\.[A-Za-z]\w{1,6}")
_NO_EFFECTS = (
    "This model holds no measured effects: it was fitted to exact moments, or saved by an earlier "
    "release."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    """What a page shows. In place of a part that is absent stands the reason."""

    vocabulary: Vocabulary
    effects: MeasuredEffects | str
    models: Mapping[str, Findings | str]  # by kind
    by_context: pd.DataFrame | None = None  # more columns for the effects' table of contexts
    omissions: Sequence[Omission] = ()  # besides the models' own

    @classmethod
    def of(cls, findings: Findings) -> "Report":
        effects = findings.measured or _NO_EFFECTS
        return cls(
            vocabulary=findings.vocabulary, effects=effects, models={findings.kind: findings}
        )

    @property
    def fitted(self) -> list[Findings]:
        return [part for part in self.models.values() if isinstance(part, Findings)]


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the page atomically."""
    page = report_html(report)
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def report_html(report: Report) -> str:
    """The whole page."""
    folders, tables = _folders(report), Tables(report.vocabulary)
    effects: Any = report.effects
    if isinstance(effects, MeasuredEffects):
        effects = effects_part(effects, report.by_context, tables)
    models = {
        kind: model_part(part, tables) if isinstance(part, Findings) else part
        for kind, part in report.models.items()
    }
    say = report.vocabulary.say
    omissions = [
        replace(omission, message=_without(folders, omission.message))
        for omission in _omissions(report)
    ]
    parts = [part for part in models.values() if isinstance(part, dict)]
    data = {
        "words": {term: say(term) for term in ("row", "feature", "context", "latent")},
        "names": tables.names,
        "tables": tables.stored,
        "views": {kind: views for part in parts for kind, views in part["views"].items()},
        "effects": {k: effects[k] for k in ("unit", "complete", "tested", "measured")}
        if isinstance(effects, dict)
        else say(effects),
        "detected": DETECTED,
        "controls": [findings.control for findings in report.fitted],
        "omissions": [[say(omission.message), omission.names] for omission in omissions],
    }
    return _render(
        "report.html",
        report.vocabulary,
        folders,
        headline=_headline(report, effects),
        effects=effects,
        models=models,
        parts=parts,
        omissions=omissions,
        detected=DETECTED,
        shown_enrichment=SHOWN_ENRICHMENT,
        settings=_settings(report),
        data=_script_data(data),
    )


def notebook_view(findings: Findings) -> str:
    """The report's opening and its graph, with no script and no style that reaches the notebook."""
    part = opening(findings)
    return _render(
        "notebook.html",
        findings.vocabulary,
        [],
        headline=findings.headline,
        effects=None,
        models={findings.kind: part},
        parts=[part],
        omissions=findings.omissions,
    )


def _render(name: str, vocabulary: Vocabulary, folders: Sequence[str], **values: Any) -> str:
    def prose(text: str) -> Markup:
        """A message in the reader's words, escaped, with the `names` in it set as code."""
        escaped = str(escape(vocabulary.say(_without(folders, text))))
        return Markup(re.sub(r"(?<!\S)`([\w.= -]+)`", r"<code>\1</code>", escaped))

    def guide(caller: Any) -> Markup:
        return Markup(vocabulary.say(str(caller())))

    titles = {kind: vocabulary.say(title) for kind, title in TITLES.items()}
    template = _templates().get_template(name)
    return template.render(
        values,
        titles=titles,
        say=vocabulary.say,
        prose=prose,
        said=guide,
        linked=name == "report.html",
    )


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("unbraid.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(some_names=some_names, counted=counted)
    templates.globals.update(view_address=view_address)
    return templates


def _script_data(data: Mapping[str, Any]) -> Markup:
    """JSON in which names stay readable, and none can end the script element."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))


def _headline(report: Report, effects: Any) -> str:
    if len(report.models) == 1 and report.fitted:
        return report.fitted[0].headline
    lines, found = [], []
    if isinstance(effects, dict):
        tested = counted(effects["tested"], "context")
        lines.append(f"{len(effects['moving']):,} of {tested} changed at least one feature.")
    for findings in report.fitted:
        settled = int(findings.edges["identified"].sum())
        edges = counted(settled, "edge") if settled else "no edge"
        if findings.joins_hidden:
            lines.append(f"Found {counted(len(findings.nodes), 'latent')}.")
        if len(findings.nodes) > 1:
            found.append(f"{edges} between {'latents' if findings.joins_hidden else 'features'}")
    if found:
        lines.append(f"The data settle {', and '.join(found)}.")
    return " ".join(lines) or "No part of the analysis could run."


def _omissions(report: Report) -> list[Omission]:
    """Once each. In a report of several parts, what only one model left out says which."""
    found = {omission.message: omission for omission in report.omissions}
    by_model = [{omission.message for omission in part.omissions} for part in report.fitted]
    for findings in report.fitted:
        own = list(findings.omissions)
        if findings.untested:
            message = f"{counted(len(findings.untested), 'context')} had too few rows to fit."
            own.append(Omission(message, tuple(findings.untested)))
        for omission in own:
            shared = all(omission.message in messages for messages in by_model)
            label = "" if shared or len(by_model) == 1 else f"{TITLES[findings.kind]}: "
            found.setdefault(omission.message, replace(omission, message=label + omission.message))
    return list(found.values())


def _settings(report: Report) -> dict[str, dict[str, str]]:
    """The options as Python would take them, but files by name alone, and the versions in use."""
    steps = {"unbraid.read": report.fitted[0].settings["read"]} if report.fitted else {}
    steps |= {f"unbraid.fit_{part.kind}": part.settings["fit"] for part in report.fitted}
    versions = {"unbraid": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in PACKAGES}
    return {
        step: {name: repr(_file_names(name, value)) for name, value in options.items()}
        for step, options in steps.items()
    } | {"Versions": versions}


def _file_names(option: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_file_names(option, item) for item in value]
    return PureWindowsPath(value).name if _is_path(option, value) else value


def _is_path(option: str, value: Any) -> bool:
    return isinstance(value, str) and (option == "source" or bool(_PATH.fullmatch(value)))


def _folders(report: Report) -> list[str]:
    """Where the sender keeps the data, which is no business of whoever gets the file."""

    def paths() -> Iterator[str]:
        for options in (options for part in report.fitted for options in part.settings.values()):
            for option, value in options.items():
                items = value if isinstance(value, list) else [value]
                yield from (item for item in items if _is_path(option, item))

    folders = {path.rstrip("/\\").removesuffix(PureWindowsPath(path).name) for path in paths()}
    return sorted(filter(lambda folder: folder.strip("./\\"), folders), key=len, reverse=True)


def _without(folders: Sequence[str], text: str) -> str:
    for folder in folders:
        text = text.replace(folder, "")
    return text
