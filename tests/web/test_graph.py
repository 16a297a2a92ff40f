"""The drawing of a workflow's rules."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from gridflow.web import graph
from gridflow.web.schemas import RuleStatus


@given(st.lists(st.sets(st.integers(0, 7)), min_size=8, max_size=8))
def test_boxes_never_overlap_and_follow_what_they_need_unless_rules_need_each_other(needs):
    for has_cycles in (False, True):
        rules = [
            RuleStatus(
                name=str(own), counts={}, depends_on=[str(n) for n in wanted if n < own or (has_cycles and n > own)]
            )
            for own, wanted in enumerate(needs)
        ]
        drawing = graph.draw(rules)
        for (_, x1, y1), (_, x2, y2) in combinations(drawing.boxes, 2):
            assert abs(x1 - x2) > graph.WIDTH or abs(y1 - y2) > graph.HEIGHT
        left = {rule.name: x for rule, x, _ in drawing.boxes}
        assert has_cycles or all(left[need] < left[rule.name] for rule in rules for need in rule.depends_on)
        assert all(0 <= y <= drawing.height - graph.HEIGHT and x < drawing.width for _, x, y in drawing.boxes)


def test_a_rule_takes_the_colour_of_its_most_pressing_instance():
    assert graph.tone("completed", "running", "out_of_memory") == "bad"
    assert graph.tone("completed", "running", "waiting") == "busy"
    assert graph.tone("completed", "waiting") == "idle"
    assert graph.tone("completed", "skipped") == "good"
