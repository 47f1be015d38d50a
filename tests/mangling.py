"""A valid document with a few of its parts gone wrong, which reaches deeper than random input."""

import copy

from hypothesis import strategies as st

ODD = st.sampled_from(
    [
        *(None, True, 0, -1, 2**63, 1.5, 1e308),
        *("", " ", "x", "-1", "0", "1e999", "9" * 400, "é\0\n", "[", "::/0", "7-3", "../x"),
        *([], [None], [[]], ["x"], [{}], {}, {"x": None}, {"": {}}),
    ]
)


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def mangled(draw, document):
    root = [copy.deepcopy(document)]
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(root))
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        if holder is not root and draw(st.integers(0, 4)) == 0:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(draw(ODD))
    return root[0]
