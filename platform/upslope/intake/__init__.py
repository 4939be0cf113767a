"""From the files that a user wrote to a run's first event. Bad input that can be known beforehand ends here."""
