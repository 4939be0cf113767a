"""Working out which of a repository's files a program needs, by reading its source. Nothing is run.

`entry_points` says where the programs start, and `tracer` follows them. The other modules each find the paths, modules
and commands that one kind of file mentions. The result need not be complete, since the seed is also watched as it runs.
It covers what watching cannot: a file that only a rare item or a check reads, and what the grader uses.
"""

from upslope.intake.needs.entry_points import environment_files, grader_needs, named_by_build, script_files, seed_needs
from upslope.intake.needs.index import FileIndex
from upslope.intake.needs.mentions import Need

__all__ = ["FileIndex", "Need", "environment_files", "grader_needs", "named_by_build", "script_files", "seed_needs"]
