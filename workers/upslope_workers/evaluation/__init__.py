"""Running a commit on items and grading its outputs, each side in a sandbox of its own."""
