"""`python -m pg_automl.admin` is `pg-automl`."""

from pg_automl.admin.cli import main

main()
