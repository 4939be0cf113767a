"""The commands. Each imports what it needs when it is called, so that `--help` is quick."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upslope.cli import cluster
from upslope.cli.options import AsJson, Comment, Files, Overrides, RunName, TrialName, print_json

if TYPE_CHECKING:
    from upslope.launch import Launch

app = typer.Typer(
    help="Improves an AI workflow on its own, within a budget, and proves the gain on held-out data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(cluster.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("upslope"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    model: Annotated[str | None, typer.Option(help="Use this model, such as anthropic:NAME, for at most $1.")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Improves a code search, with a small model on this machine unless you name another."""
    from upslope.launch import begin
    from upslope.shipped import shipped

    folder = shipped("workloads") / "quickstart"
    chosen = [{"models": {"default": model}}] if model else []
    _follow(begin([folder / "experiment.yaml", folder / "demo.yaml", *chosen], overrides or []), as_json)


@app.command()
def run(
    files: Files,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Runs an experiment to its verdict."""
    from upslope.launch import begin

    _follow(begin(files, overrides or []), as_json)


@app.command("try")
def try_patches(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The experiment.")],
    patches: Annotated[
        list[Path], typer.Argument(metavar="PATCH...", help="Diffs against the seed, and any overlays.")
    ],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Puts your own patches through the same trial, promotion and verdict."""
    from upslope.intake.loading import shipped_overlay
    from upslope.launch import begin
    from upslope_evidence.errors import InputError

    overlays = [path for path in patches if path.suffix.lower() in (".yaml", ".yml") or shipped_overlay(path)]
    if overlays == patches:
        raise InputError("Name at least one patch. Make one with: git diff > change.patch")
    _follow(begin([file, *overlays], overrides or [], [path for path in patches if path not in overlays]), as_json)


@app.command()
def submit(
    files: Files,
    patches: Annotated[
        list[Path] | None, typer.Option("--patch", help="Tries this patch instead of searching.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Hands an experiment to the controller service, and returns."""
    from upslope.launch import begin

    _hand_over(begin(files, overrides or [], patches or [], here=False), as_json)


@app.command()
def resume(
    name: RunName,
    overrides: Overrides = None,
    finish: Annotated[bool, typer.Option("--finish", help="Goes straight to the verdict.")] = False,
    submit: Annotated[bool, typer.Option("--submit", help="Hands it to the controller service.")] = False,
    as_json: AsJson = False,
) -> None:
    """Carries a run on from where it was, without paying for anything again."""
    from upslope.launch import take_up

    (_hand_over if submit else _follow)(take_up(name, overrides or [], finish=finish, here=not submit), as_json)


@app.command()
def stop(name: RunName) -> None:
    """Stops a run. It can be resumed."""
    from upslope.run import open_run

    found = open_run(name)
    found.stop()
    advice = f" Continue it: upslope resume {found.id}" if found.status == "stopped" else ""
    print(f"Run {found.id}: {'it has been asked to stop' if found.status == 'running' else found.status}.{advice}")


@app.command()
def runs(as_json: AsJson = False) -> None:
    """Lists the runs, newest first."""
    from upslope.cli.display import list_runs
    from upslope.cli.output import Output
    from upslope.run import runs as every_run

    if as_json:
        print_json([each.summary().model_dump(mode="json") for each in every_run()])
    else:
        list_runs(every_run(), Output())


@app.command()
def show(
    name: RunName, trial: Annotated[str | None, typer.Argument(metavar="[TRIAL]")] = None, as_json: AsJson = False
) -> None:
    """Shows a run's trials and verdict, or all about one trial."""
    from upslope.cli.display import show_run, show_trial
    from upslope.cli.output import Output
    from upslope.run import open_run
    from upslope_evidence.summary import details_of

    found = open_run(name)
    if as_json:
        found.folder()
        print_json(details_of(found.trial(trial)) if trial else found.summary().model_dump(mode="json"))
    elif trial:
        show_trial(found, found.trial(trial), Output())
    else:
        show_run(found, Output())


@app.command()
def diff(name: RunName, trial: TrialName = None) -> None:
    """Prints the patch from the seed to a trial."""
    from upslope.cli.output import Output
    from upslope.run import open_run

    patch = open_run(name).diff(trial)
    if not patch:
        print("There is no change from the seed.", file=sys.stderr)
    elif sys.stdout.isatty():
        output = Output()
        for line in patch.decode(errors="replace").removesuffix("\n").split("\n"):
            output.say(line.removesuffix("\r"), {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], ""))
    else:
        sys.stdout.buffer.write(patch)


@app.command()
def approve(
    name: RunName,
    trial: TrialName = None,
    comment: Comment = "",
    patch: Annotated[Path | None, typer.Option(metavar="FILE", help="Writes a patch file instead of a branch.")] = None,
    override: Annotated[bool, typer.Option("--override", help="Approves a trial with no gain shown.")] = False,
) -> None:
    """Makes a branch, or a patch file, of a trial. Nothing is merged or pushed."""
    import shlex

    from upslope.run import open_run

    found = open_run(name)
    review = found.approve(trial, comment=comment, override=override, patch=patch)
    origin, repo = found.journal.state.start.origin, shlex.quote(str(found.journal.state.experiment.repo))
    if patch or origin.head is None:
        print(f"Approved {review.trial}. Wrote {review.result}")
        print(f"Next: cd {repo} && {'git apply' if origin.head else 'patch -p1 <'} {shlex.quote(str(review.result))}")
    else:
        print(f"Approved {review.trial}. Made the branch {review.result}")
        if origin.uncommitted:
            print("The run began with uncommitted changes. Any to tracked files, or in scope, are its first commit.")
            print(
                f"Next, to change your files as they are: upslope diff {found.id} {review.trial} | git -C {repo} apply"
            )
        else:
            print(f"Next: git -C {repo} merge {review.result}")


@app.command()
def reject(name: RunName, trial: TrialName = None, comment: Comment = "") -> None:
    """Records that a trial is not wanted."""
    from upslope.run import open_run

    print(f"Rejected {open_run(name).reject(trial, comment=comment).trial}.")


def _hand_over(launch: "Launch", as_json: bool) -> None:
    from upslope.cli.output import Output
    from upslope.review.words import origin_in_words

    output, found = Output(stderr=as_json), launch.submit()
    output.say(f"Run {found.id}", "bold")
    output.say(origin_in_words(found.journal.state.start))
    output.say(f"Next: upslope show {found.id}")
    if as_json:
        print_json(found.summary().model_dump(mode="json"))


def _follow(launch: "Launch", as_json: bool) -> None:
    from upslope.cli.display import show_ending
    from upslope.cli.output import Output
    from upslope.cli.progress import follow
    from upslope.review.words import origin_in_words

    output, found = Output(stderr=as_json), launch.run
    output.say(f"Run {found.id}", "bold")
    output.say(origin_in_words(found.journal.state.start))
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with the first ignored.
        signal.signal(number, signal.default_int_handler)
    try:
        with follow(found.journal, output):
            launch.drive()
    except KeyboardInterrupt:
        pass
    finally:
        if as_json:
            print_json(found.summary().model_dump(mode="json"))
    show_ending(found, output)
