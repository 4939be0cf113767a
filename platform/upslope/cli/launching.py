"""What a command does with a run that it has begun: drives it here, or hands it to the controller service."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from upslope.cli.options import print_json

if TYPE_CHECKING:
    from upslope.launch import Launch
    from upslope.run import Run


def hand_over(launch: "Launch", as_json: bool) -> None:
    from upslope.cli.output import Output
    from upslope.review.words import origin_in_words

    output, found = Output(stderr=as_json), launch.submit()
    output.say(f"Run {found.id}", "bold")
    output.say(origin_in_words(found.journal.state.start))
    output.say(f"Next: upslope follow {found.id}")
    if as_json:
        print_json(found.summary().model_dump(mode="json"))


def see_through(launch: "Launch", as_json: bool) -> None:
    launch.follow(lambda each: _show(each.run, each.drive, as_json))


def watch(run: "Run", as_json: bool) -> None:
    from upslope.run import Run
    from upslope_evidence.journal import Journal

    anew = Run(Journal(run.journal.store, run.id, catch_up=False), run.settings)
    _show(anew, anew.wait, as_json)


def _show(found: "Run", wait: Callable[[], object], as_json: bool) -> None:
    from upslope.cli.display import show_ending
    from upslope.cli.output import Output
    from upslope.cli.progress import follow
    from upslope.cli.shown import keep
    from upslope.reference.restart import adapted_start
    from upslope.review.words import origin_in_words

    output = Output(stderr=as_json)
    output.say(f"Run {found.id}", "bold")
    output.say(origin_in_words(found.journal.state.start))
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with the first ignored.
        signal.signal(number, signal.default_int_handler)
    try:
        with follow(found.journal, output):
            wait()
    except KeyboardInterrupt:
        pass
    finally:
        if as_json and not adapted_start(found.journal):  # Otherwise another run follows, and is the one to print.
            print_json(found.summary().model_dump(mode="json"))
    show_ending(found, output)
    keep(found)
