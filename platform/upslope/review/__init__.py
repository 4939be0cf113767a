"""What a person does with a finished run."""
