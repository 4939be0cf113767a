"""Programs that run inside or beside a sandbox. They start at each launch, so they import little: only the standard
library and each other."""
