"""`urfeld scan`: many fits, one table and one verdict."""
