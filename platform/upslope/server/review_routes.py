"""What a reviewer reads and takes away."""

from typing import Literal
from urllib.parse import quote

from fastapi import APIRouter, Response

from upslope.review.checkout import Movement
from upslope.review.dossier import Dossier, dossier_of
from upslope.review.markdown import PullRequest
from upslope.review.masked import quotes_a_mask
from upslope.review.patches import diff, open_repository
from upslope.run import Run
from upslope.server.access import Viewer
from upslope.server.library import Followed, Runs
from upslope.steering.curve import Point, curve_of
from upslope_evidence.base import Section
from upslope_evidence.errors import InputError

router = APIRouter(prefix="/api/runs/{run}", tags=["review"])
MEDIA_TYPES = {"html": "text/html", "md": "text/markdown", "csv": "text/csv", "patch": "text/x-diff"}


class Handover(Section):
    """`moved` is known only to a person's own server, since it is about their repository."""

    pull_request: PullRequest
    moved: Movement | None


@router.get("/review")
def get_dossier(runs: Runs, feed: Followed, trial: str | None = None) -> Dossier:
    """The best few trials, and `trial` whatever its rank."""
    with feed.whole() as journal:
        return dossier_of(journal, runs.settings, trial)


@router.get("/curve")
def get_curve(feed: Followed) -> list[Point]:
    """The frontier's history. It is empty before the verdict."""
    with feed.outline() as journal:
        return curve_of(journal.state) if journal.state.verdict else []


@router.get("/trials/{trial}/handover")
def get_handover(runs: Runs, feed: Followed, caller: Viewer, trial: str) -> Handover:
    with feed.whole() as journal:
        run = Run(journal, runs.settings)
        return Handover(pull_request=run.pull_request(trial), moved=run.moved(trial) if caller.is_local else None)


@router.get("/trials/{trial}/diff", response_class=Response, responses={200: {"content": {"text/x-diff": {}}}})
def download_diff(runs: Runs, feed: Followed, trial: str) -> Response:
    """From the seed to the trial, as `git apply` takes it."""
    with feed.whole() as journal:
        run = Run(journal, runs.settings)
        with open_repository(journal, runs.settings) as repository:
            patch = diff(journal, repository, run.trial(trial))
    if quotes_a_mask(patch):  # The server never reads a key from anyone's files.
        raise InputError(f"This patch must quote a line with a key. In your checkout: upslope diff {feed.run} {trial}")
    return _download(patch, f"{feed.run}-{trial}", "patch")


@router.get("/report", response_class=Response, responses={200: {"content": {"text/*": {}}}})
def download_report(runs: Runs, feed: Followed, format: Literal["html", "md", "csv"] = "html") -> Response:
    with feed.whole() as journal:
        return _download(Run(journal, runs.settings).report(format=format), feed.run, format)


def _download(content: str | bytes, name: str, suffix: str) -> Response:
    disposition = f'attachment; filename="{quote(name, safe="")}.{suffix}"'
    return Response(content, media_type=MEDIA_TYPES[suffix], headers={"Content-Disposition": disposition})
