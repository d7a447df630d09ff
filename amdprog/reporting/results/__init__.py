"""An evaluation's results as files, as a page and in the terminal. Begin at `report.Report`."""
