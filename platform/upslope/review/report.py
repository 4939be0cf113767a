"""A run as one file: a page that needs nothing else, Markdown, or a table of its trials."""

import csv
import io
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import jinja2
from markupsafe import Markup

from upslope.review import chart, markdown, tables, words
from upslope.review.dossier import Dossier, dossier_of
from upslope.review.escapes import printable, spreadsheet_cell
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import SPLITS
from upslope_evidence.journal import Journal
from upslope_evidence.ledger import Spend
from upslope_evidence.settings import Settings
from upslope_evidence.state import RunState

Format = Literal["html", "md", "csv"]
FORMATS: dict[str, Format] = {each: each for each in get_args(Format)} | {"htm": "html", "markdown": "md"}
OPENINGS = (b"<!doctype html>\n<!-- An Upslope report", markdown.OPENING.encode(), b"run,trial,")
MOST_TRIALS = 500
COLUMNS = (
    *("run", "trial", "parent", "round", "status", "title", *SPLITS, "gain", "gain_low", "gain_high"),
    *("usd", "tokens", "seconds", "gpu_seconds", "flags", "reason", "decision", "reviewer", "commit", "self_reported"),
    *(f"{split}_failed_items" for split in SPLITS),
)


def format_of(name: str) -> Format:
    if (found := FORMATS.get(name.lower().removeprefix("."))) is None:
        raise InputError(f"A report cannot be {name!r:.40}. Choose --format html, md or csv.")
    return found


def report(journal: Journal, settings: Settings, format: str = "html", *, held_out: bool = False) -> str:
    """A report gets passed around, so it quotes dev and test items only if `held_out`. It always counts them."""
    if (chosen := format_of(format)) == "csv":
        return _csv(journal)
    dossier = dossier_of(journal, settings, quoted=SPLITS if held_out else ("train",))
    return (markdown.markdown_report if chosen == "md" else html_report)(dossier, journal.state)


def write_report(text: str, file: Path) -> None:
    """It replaces an earlier report, and nothing else."""
    try:
        if file.is_file():
            with file.open("rb") as existing:
                if (opening := existing.read(100)) and not opening.startswith(OPENINGS):
                    raise InputError(f"{file} exists and is not a report, so it was left alone. Name another file.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Name another file.") from None


def html_report(dossier: Dossier, state: RunState) -> str:
    page = _page().render(
        dossier=dossier,
        chart=chart.chart_of(state),
        frame=chart,
        trials=tables.trial_table(state, MOST_TRIALS),
        trial_count=len(state.trials),
        tables=tables,
        words=words,
    )
    return page.lstrip()


@cache
def _page() -> jinja2.Template:
    def spelt_out(value: Any) -> Any:
        return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("upslope.review"),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=spelt_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html.j2")


def _csv(journal: Journal) -> str:
    """Numbers are written in full, and a missing one is an empty cell."""
    writer = csv.DictWriter(text := io.StringIO(), COLUMNS)
    writer.writeheader()
    for row in rows_of(journal):
        writer.writerow({name: spreadsheet_cell(cell) if isinstance(cell, str) else cell for name, cell in row.items()})
    return text.getvalue()


def rows_of(journal: Journal, *, with_metrics: bool = False) -> list[dict[str, Any]]:
    """One for each trial. `with_metrics` adds the mean of every metric, as in `dev_tokens`."""
    journal.refresh()
    state, spends, rows = journal.state, journal.store.ledger.spend_by_trial(journal.run), []
    gains, reviews = state.verdict.gains if state.verdict else {}, {review.trial: review for review in state.reviews}
    for trial in state.trials.values():
        row: dict[str, Any] = {"run": state.run, "trial": trial.id, "parent": trial.parent, "round": trial.round}
        row |= {"status": trial.status, "title": trial.hypothesis.title, "reason": trial.reason, "commit": trial.commit}
        row |= {str(split): score for split, score in state.visible_scores(trial).items()}
        spend = spends.get(trial.id, Spend())
        row |= {"usd": spend.usd, "tokens": spend.tokens, "seconds": trial.seconds, "gpu_seconds": trial.gpu_seconds}
        row |= {f"{split}_failed_items": trial.splits[split].failed_items for split in state.visible_scores(trial)}
        row["flags"] = " ".join(trial.flag_kinds)
        row["self_reported"] = state.experiment.is_self_reported
        if gain := gains.get(trial.id):
            row |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        if review := reviews.get(trial.id):
            row |= {"decision": review.decision, "reviewer": review.reviewer}
        for split in (split for split in SPLITS if with_metrics and split in row):
            row |= {f"{split}_{name}": mean for name, mean in trial.splits[split].metrics.items()}
        rows.append(row)
    blank = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    return [blank | row for row in rows]
