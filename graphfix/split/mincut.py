"""The minimum cut of a flow network."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable


def sink_side(edges: Iterable[tuple[Hashable, Hashable, float]], source: Hashable, sink: Hashable) -> set[Hashable]:
    """The smallest set around the sink that the cheapest cut separates from the source."""
    # The flow is pushed backwards, so what stays reachable is the sink's side.
    spare: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for start, end, capacity in edges:
        spare[end][start] += capacity
    while True:
        reached_from: dict[Hashable, Hashable] = {sink: sink}
        queue = deque([sink])
        while queue and source not in reached_from:
            here = queue.popleft()
            for there, capacity in spare[here].items():
                if capacity > 0 and there not in reached_from:
                    reached_from[there] = here
                    queue.append(there)
        if source not in reached_from:
            return set(reached_from)
        path, there = [], source
        while there != sink:
            path.append((reached_from[there], there))
            there = reached_from[there]
        flow = min(spare[a][b] for a, b in path)
        for a, b in path:
            spare[a][b] -= flow
            spare[b][a] += flow
