"""Records: the experiment schema, events, the store and the views derived from it."""
