"""The parts behind `Conversation`: reply limits, history trimming, and recovery from a failed request."""
