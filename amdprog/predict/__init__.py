"""From named scans to their results: `risk`, `measure`, `embed` and `to_subject`."""
