-- Run once by the postgres image, on an empty volume. Upslope gets a role that is no superuser.
\getenv password POSTGRES_PASSWORD
CREATE ROLE upslope LOGIN PASSWORD :'password';
CREATE DATABASE upslope OWNER upslope;
-- The superuser can then log in only from inside the container.
ALTER ROLE postgres PASSWORD NULL;
