"""Alembic's entry point. `Database` hands it a connection that is already inside a write transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
