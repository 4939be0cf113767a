"""What our prompts may show: code, history and train traces. Of dev they get only totals, and of test nothing."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from upslope.memory import in_words
from upslope_evidence.journal import Journal
from upslope_evidence.model_spec import ModelSpec
from upslope_evidence.records import Analysis, Hypothesis, Trace
from upslope_evidence.trial import Round, Trial
from upslope_workers.conversation import Conversation
from upslope_workers.editors.python_source import definitions
from upslope_workers.evaluation.describe import describe
from upslope_workers.gateway import Grant
from upslope_workers.site import Site
from upslope_workers.text import clip, render
from upslope_workers.workspace.blocks import MARKER, marked_parts
from upslope_workers.workspace.folders import files_under

MOST_LISTED_FILES = 60


@dataclass(frozen=True)
class Room:
    """How much a prompt may hold, however long the run."""

    code_characters: int
    traces: int
    trace_characters: int
    trials: int
    analyses: int
    note_characters: int = 4000

    @staticmethod
    def of(model: ModelSpec | None) -> "Room":
        if model and model.is_small:
            return Room(
                code_characters=model.context_limit * 3 // 4,
                traces=2,
                trace_characters=160,
                trials=6,
                analyses=0,
                note_characters=400,
            )
        code_characters = min(30_000, model.context_limit * 3 // 4) if model else 30_000
        return Room(code_characters, traces=12, trace_characters=code_characters // 50, trials=20, analyses=6)

    def third(self) -> "Room":
        return replace(self, code_characters=self.code_characters // 3)


class Context:
    def __init__(self, journal: Journal, site: Site) -> None:
        self.journal = journal
        self.state = journal.state
        self.site = site
        self.traces = lru_cache(maxsize=8)(lambda trial: journal.short_traces(trial, "train"))
        self.mounted = cache(self._mounted)
        self.marked = cache(self._marked)

    def prompt(self, template: str, model: ModelSpec | None, **values: Any) -> str:
        """A small model gets the template's short form, from prompts/small."""
        folder = "small/" if model and model.is_small else ""
        return render(
            __package__,
            folder + template,
            experiment=self.state.experiment,
            context=self,
            room=Room.of(model),
            **values,
        )

    def editable(self, trial: Trial) -> list[str]:
        """The files in scope, the workflow's own module first."""
        assert trial.revision
        module = (self.state.experiment.run.python or "").partition(":")[0].replace(".", "/") + ".py"
        sizes = self.site.repository.sizes(trial.revision)
        paths = [path for path in sizes if path in self.site.scope]
        return sorted(paths, key=lambda path: (not path.endswith(module), not sizes[path]))[:MOST_LISTED_FILES]

    def code(self, trial: Trial, room: Room, paths: Sequence[str] | None = None) -> dict[str, str | None]:
        """The text of each file that fits, and None for the others."""
        assert trial.revision
        sizes, left = self.site.repository.sizes(trial.revision), room.code_characters
        files: dict[str, str | None] = dict.fromkeys(self.editable(trial) if paths is None else paths)
        for path in files:
            if sizes.get(path, left + 1) <= left and b"\0" not in (
                content := self.site.repository.read(trial.revision, path)
            ):
                files[path], left = (
                    content.decode(errors="replace").replace("\r\n", "\n").rstrip("\n"),
                    left - sizes[path],
                )
        return files

    def text_of(self, trial: Trial, hypothesis: Hypothesis, room: Room) -> str:
        """The function or file that a hypothesis is about."""
        assert hypothesis.file
        text = self.code(trial, room, [hypothesis.file]).get(hypothesis.file) or ""
        return definitions(text).get(hypothesis.function, text) if hypothesis.function else text

    def conversation(self, model: ModelSpec, grant: Grant, name: str) -> Conversation:
        return Conversation(self.site, model, grant, "" if model.is_small else self.prompt("role", model), name)

    def other_files(self, trial: Trial) -> list[str]:
        assert trial.revision
        return [p for p in self.site.repository.sizes(trial.revision) if p not in self.site.scope][:MOST_LISTED_FILES]

    def _marked(self) -> list[str]:
        """The files in scope that have marked blocks."""
        repository, seed = self.site.repository, self.state.start.seed
        paths = (path for path in repository.holding(seed, MARKER) if path in self.site.scope)
        return [path for path in paths if marked_parts(repository.read(seed, path))][:MOST_LISTED_FILES]

    def _mounted(self) -> dict[str, Path]:
        """Some of the mounts' files, by the names that a sandbox knows them by. Links are not followed."""
        found = {}
        for name, root in self.site.mounts.items():
            files = [file for file in files_under(root) if not file.is_symlink()]
            # An index says more than one more of a thousand pages.
            crowds = Counter((file.parent, file.suffix) for file in files)
            for file in sorted(files, key=lambda file: crowds[file.parent, file.suffix])[: MOST_LISTED_FILES // 4]:
                found[str(f"$UPSLOPE_MOUNT_{name.upper()}" / file.relative_to(root))] = file
        return found

    def history(self, room: Room, round_: Round) -> list[Trial]:
        """The latest trials that had been judged when the round began, and the latest steps to its frontier."""
        latest = self.state.latest(room.trials, round_.known)
        return [t for t in self.state.lineage(round_.frontier)[1:][-room.trials // 2 :] if t not in latest] + latest

    def notes(self, room: Room, before: int) -> list[str]:
        """The newest that fit, oldest first. As with analyses, a fixed event says which had arrived."""
        texts = [clip(note.text, room.note_characters) for number, note in self.state.notes.items() if number < before]
        sizes = itertools.accumulate(len(text) + len("- \n") for text in reversed(texts))
        return texts[-max(1, sum(size <= room.note_characters for size in sizes)) :]

    def recalled(self) -> str:
        """The lessons of earlier runs, as a section."""
        return in_words(self.state.lessons)

    def cited(self, hypothesis: Hypothesis) -> list[Trial]:
        """The other trials that its design names."""
        named = dict.fromkeys(re.findall(r"\bt\d+\b", hypothesis.design))
        found = (self.state.trials.get(name) for name in named if name != hypothesis.parent)
        return [trial for trial in found if trial and trial.end][:2]

    def relevant(self, hypothesis: Hypothesis) -> list[Trial]:
        """What its editor should know of: its parent, the trials that it cites, and the latest failures."""
        failed = [trial for trial in self.state.latest(20) if trial.status == "failed"][-2:]
        trials = [self.state.trials[hypothesis.parent], *self.cited(hypothesis), *failed]
        return [trial for trial in dict.fromkeys(trials) if trial is not self.state.seed]

    def examples(self, hypothesis: Hypothesis, room: Room) -> list[str]:
        """The parent's traces of the items that it names."""
        items = self.journal.items("train")
        traces = [trace for trace in self.traces(hypothesis.parent) if items[trace.item].id in hypothesis.items]
        return [describe(self.site, trace, room.trace_characters, with_calls=True) for trace in traces]

    def lessons(self, trials: Sequence[Trial], room: Room, before: int) -> list[tuple[Trial, Analysis]]:
        found = [(t, analysis) for t in trials if (analysis := t.analysis_before(before))]
        return found[-room.analyses :] if room.analyses else []

    def sample(self, trial: Trial, room: Room, salt: str) -> list[str]:
        """Mostly the worst items, others each time, with a good one or two for contrast."""
        traces = self.by_merit(trial.id, salt)
        good = room.traces // 6
        pool = traces[: max(room.traces, len(traces) // 4)]
        worst = self._random(salt).sample(pool, min(len(pool), room.traces - good))
        best = [trace for trace in traces[::-1][:good] if trace not in worst]
        return [
            describe(self.site, trace, room.trace_characters, with_calls=n < 2) for n, trace in enumerate(worst + best)
        ]

    def by_merit(self, trial: str, salt: str = "") -> list[Trace]:
        """Worst first, with ties in random order."""
        objective, traces = self.state.experiment.objective, list(self.traces(trial))
        self._random(salt).shuffle(traces)
        return sorted(traces, key=lambda t: (t.error is None, objective.sign * t.metrics.get(objective.metric, 0)))

    def moved(self, trial: Trial) -> tuple[list[int], list[int]]:
        """The train items on which it did better and worse than its parent, the greatest change first."""
        if trial.parent is None:
            return [], []
        gains = self.journal.scores.gains(trial.id, trial.parent, "train")
        order = gains.argsort(kind="stable").tolist()
        return [item for item in order[::-1] if gains[item] > 0], [item for item in order if gains[item] < 0]

    def outcome(self, trial: Trial) -> str:
        """One line on how a trial went."""
        if not trial.scores:
            reason = " ".join((trial.reason or "").split())
            return f"{trial.status}: {clip(reason, 300)}"
        totals = ", ".join(f"{split} {score:.4g}" for split, score in trial.scores.items() if split != "test")
        better, worse = self.moved(trial)
        notes = [f"{len(better)} train items better and {len(worse)} worse than {trial.parent}"] if trial.parent else []
        if failed := trial.splits["train"].failed_items:
            notes.append(f"{failed} crashed")
        notes += filter(None, [trial.reason, *(f"an {flag.in_words}" for flag in trial.flags[:3])])
        return "; ".join([f"{trial.status}: {totals}", *notes])

    def _random(self, salt: str) -> random.Random:
        return random.Random(f"{self.state.experiment.search.seed}/{salt}")
