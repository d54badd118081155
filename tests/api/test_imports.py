"""`make lint` holds the layers. It overlooks a cycle through a package's own `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("backwalk", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # it raises on a cycle, and names it
    assert order.index("backwalk.machine") < order.index("backwalk.recording")
