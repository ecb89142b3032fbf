"""Draws the state machine in docs/contract.md from its table: `python -m tests.contract.diagram`."""

import re
from collections import defaultdict
from pathlib import Path

from hostactors.contract.state_machine import RULES, Phase

DOCUMENT = Path(__file__).parents[2] / "docs" / "contract.md"


def draw_diagram():
    events = defaultdict(list)
    for (phase, event), rule in RULES.items():
        for target_phase in rule.targets:
            events[phase, target_phase].append(event.__name__)
    # An event that ends every phase is drawn once, from the composite state.
    unfinished_phases = [phase for phase in Phase if phase is not Phase.ENDED]
    common_events = set.intersection(*(set(events[phase, Phase.ENDED]) for phase in unfinished_phases))

    inner_edges, outer_edges = ["[*] --> QUEUED"], []
    for phase, target_phase in sorted(events, key=lambda edge: (edge[0].value, edge[1].value)):
        if target_phase is not Phase.ENDED:
            inner_edges.append(
                f"{phase.name} --> {target_phase.name}: {', '.join(events[phase, target_phase])}"
            )
        elif names := [name for name in events[phase, target_phase] if name not in common_events]:
            outer_edges.append(f"{phase.name} --> ENDED: {', '.join(names)}")
    outer_edges.append(f"UNFINISHED --> ENDED: {', '.join(sorted(common_events))}")
    lines = ["state UNFINISHED {", *(f"    {line}" for line in inner_edges), "}", *outer_edges]
    return "\n    ".join(["```mermaid\nstateDiagram-v2", *lines]) + "\n```"


if __name__ == "__main__":
    DOCUMENT.write_text(
        re.sub("```mermaid.*?```", draw_diagram(), DOCUMENT.read_text(), count=1, flags=re.DOTALL)
    )
