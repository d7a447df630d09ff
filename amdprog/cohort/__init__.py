"""The visits table: how it is made, read and checked, and what follows from it.

`visits` reads a table. It finds the `sheet` in a file, parses its `cells`, `dates`, `paths`, `keys`
and `covariates`, and turns each eye's `history` into `outcomes`. All of them report to `problems`.
`checks` adds what can be known before a long job, with `scan_checks` and what is `watched` by DVC.
`splits` and `pairs` divide the cohort for training. `index` makes the table from scans and grades,
of which some come back from the graders' `queue`.
"""
