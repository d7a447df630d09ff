"""The page of `amdprog measure --report`."""
