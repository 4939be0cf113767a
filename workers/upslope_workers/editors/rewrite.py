"""The editor for small models: one reply, with the new file or just its changed functions."""

import re

from upslope_evidence.errors import TrialError
from upslope_evidence.model_spec import ModelSpec
from upslope_workers.conversation import Conversation, Question
from upslope_workers.editors import files
from upslope_workers.editors.base import Bench
from upslope_workers.editors.python_merge import merge
from upslope_workers.text import clip, render

SAMPLING = {"temperature": 0.7, "min_p": 0.05}


class RewriteEditor:
    def __init__(self, bench: Bench, spec: ModelSpec) -> None:
        self._bench = bench
        self.repairs = bench.site.experiment.editor.repairs
        self._conversation = Conversation(
            bench.site, spec, bench.grant, render(__package__, "rewrite"), bench.job.trial
        )

    async def edit(self, problem: str | None = None) -> str:
        worktree, path = self._bench.worktree, self._bench.job.file
        assert path
        try:
            old = files.read(worktree, path)
            prompt = render(__package__, "repair", problem=problem) if problem else self._bench.brief
            reply: str = await self._conversation.ask(Question(prompt, sampling=SAMPLING), str)
            if new := code_in(reply):
                files.write(worktree, path, merge(old, new) if path.endswith(".py") else new)
        except files.FileError as error:
            raise TrialError(str(error)) from None
        return clip(reply.partition("```")[0].strip(), 500)


def code_in(reply: str) -> str | None:
    """The longest fenced block. One that was cut off before its closing fence does not count."""
    blocks = re.findall(
        r"^[ \t]*(`{3,})[^\n`]*\n(.*?)^\1`*[ \t]*$", reply.replace("\r\n", "\n"), re.DOTALL | re.MULTILINE
    )
    return max((code for _, code in blocks), key=len, default=None)
