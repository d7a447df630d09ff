"""The one path from a named scan to its prepared form, for every command and stage.

`selection` turns arguments into `NamedScan`s, and `prepare` turns each into a `PreparedScan` or a
`Failure`. Nothing here needs torch.
"""
