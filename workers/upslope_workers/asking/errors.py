"""The ways in which a model can fail to give a usable reply. None of them ends a run by itself."""

from upslope_evidence.errors import UpslopeError


class ReplyError(UpslopeError):
    """The model refused or rejected the request, or gave no usable reply even when told what was wrong with it."""


class OutOfTurnsError(ReplyError):
    """The model was still calling tools when its turns ran out."""


class CutOffError(ReplyError):
    """The reply did not fit the largest output cap that could be given."""


class OutOfContextError(ReplyError):
    """The conversation does not fit the model's context window, however far it is trimmed."""
