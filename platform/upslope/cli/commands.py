"""The commands. Each imports what it needs when it is called, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from upslope.cli import cluster, forks, housekeeping, init, memory, queue, review, server, solve
from upslope.cli.launching import hand_over, see_through, watch
from upslope.cli.options import AsJson, Files, Overrides, RunName, print_json

app = typer.Typer(
    help="Improves an AI workflow on its own, within a budget, and proves the gain on held-out data.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(init.app)
app.add_typer(review.app)
app.add_typer(forks.app)
app.add_typer(solve.app)
app.add_typer(queue.app)
app.add_typer(memory.app, name="memory")
app.add_typer(server.app)
app.add_typer(cluster.app)
app.add_typer(housekeeping.app)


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
    see_through(begin([folder / "experiment.yaml", folder / "demo.yaml", *chosen], overrides or []), as_json)


@app.command()
def run(
    files: Files,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Runs an experiment to its verdict."""
    from upslope.launch import begin

    see_through(begin(files, overrides or []), as_json)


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
    see_through(begin([file, *overlays], overrides or [], [path for path in patches if path not in overlays]), as_json)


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

    hand_over(begin(files, overrides or [], patches or [], here=False), as_json)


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

    (hand_over if submit else see_through)(take_up(name, overrides or [], finish=finish, here=not submit), as_json)


@app.command()
def follow(name: RunName, as_json: AsJson = False) -> None:
    """Prints a run's progress, from its start to its end. Ctrl-C leaves it running."""
    from upslope.run import open_run

    watch(open_run(name), as_json)


@app.command()
def stop(name: RunName) -> None:
    """Stops a run. It can be resumed."""
    from upslope.run import open_run

    found = open_run(name)
    if found.status == "running":
        print(f"Stopping run {found.id}. It waits for any replies in flight, which are paid for.", flush=True)
    found.stop()
    advice = f" Continue it: upslope resume {found.id}" if found.status == "stopped" else ""
    print(f"Run {found.id}: {'it has been asked to stop' if found.status == 'running' else found.status}.{advice}")


@app.command()
def runs(as_json: AsJson = False) -> None:
    """Lists the runs, newest first."""
    from upslope.cli.output import Output
    from upslope.cli.shown import HEADER, list_runs
    from upslope.opening import open_store
    from upslope_evidence.settings import Settings

    settings = Settings.load()
    listed = list_runs(open_store(settings), settings, as_json=as_json)
    if as_json:
        print_json(listed)
    elif listed:
        Output().table(HEADER, listed)
    else:
        Output().say("There are no runs yet. Try: upslope demo")


@app.command()
def show(
    name: RunName, trial: Annotated[str | None, typer.Argument(metavar="[TRIAL]")] = None, as_json: AsJson = False
) -> None:
    """Shows a run's trials and verdict, or all about one trial."""
    if trial:
        return _show_trial(name, trial, as_json)
    from upslope.cli.output import Output
    from upslope.cli.shown import view_of
    from upslope.opening import find_run, open_store
    from upslope_evidence.settings import Settings

    settings = Settings.load()
    store, output = open_store(settings), Output()
    found = find_run(store, settings, name)
    if not (settings.server_url or (settings.folder_of(found) / "events.jsonl").exists()):
        from upslope.run import open_run

        open_run(found).folder()  # It makes the folder again.
    if as_json:
        return print_json(view_of(store, settings, found, "summary"))
    for method, *arguments in view_of(store, settings, found, "page"):
        getattr(output, method)(*arguments)
    return None


def _show_trial(name: str, trial: str, as_json: bool) -> None:
    from upslope.cli.display import show_trial
    from upslope.cli.output import Output
    from upslope.run import open_run
    from upslope_evidence.summary import details_of

    found = open_run(name)
    if as_json:
        found.place()  # It makes the folder again, if that has been deleted.
        print_json(details_of(found.trial(trial)))
    else:
        show_trial(found, found.trial(trial), Output())
