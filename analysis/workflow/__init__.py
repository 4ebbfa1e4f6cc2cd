"""The template: what a notebook uses to save its results, and the `reproduce` command.

In a notebook: exhibits, with figures, tables and ledger; tracing records its file access.
In the command, in order: cli, planning (with notebooks, parameters and sweeps), dependencies (with
graph), execution (with fork_server, kernel, backups, publishing and comparison), aggregation,
report (with notebook_html and replication), package.
The two sides share only a staging directory. records defines the files that persist between runs.
"""
