"""Limits on the work that the HTML parts of one message can cause."""

from dataclasses import dataclass


@dataclass(slots=True)
class Budget:
    """The work that remains. Cache hits are charged too, so results do not depend on caches."""

    unchecked_parser_cost: int = 2_000_000  # see markup_limits.py
    clone_cost: int = 300_000
    tag_count: int = 5000
    element_count: int = 6000
    css_characters: int = 66_000
    selector_steps: int = 100_000
    cascade_steps: int = 12_000
    is_exceeded: bool = False
