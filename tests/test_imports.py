"""`make lint` checks the order of the packages, with the imports that are only for types."""

import grimp
import pytest

GRAPH = grimp.build_graph(
    "amdprog", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
)


@pytest.mark.parametrize(
    "package",
    ["cohort", "evaluation", "preprocessing", "reporting", "retina", "scans", "simulation"],
)
def test_data_statistics_and_pages_need_no_torch(package):
    assert GRAPH.find_shortest_chains(f"amdprog.{package}", "torch") == set()
