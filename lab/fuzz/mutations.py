"""Changes to JSON that leave it JSON, since changed bytes seldom get past the decoder."""

import json
import random

ODD_VALUES = (
    *(None, True, False, 0, -1, 4095, 2**31, 2**64, 10**30, 0.5, 1e300),
    *("", " ", "0", "-1", "nan", "inf", "1e999", "\0", "\n", "é", "x" * 300, "../..", "*"),
    *("0.0.0.0/0", "::/0", "10.2.0.0/32", "::ffff:10.2.0.1", "fe80::1%eth0"),
    *([], {}, [[]], [{}], [None], [""], {"": {}}),
)


def _places(value):
    """Each value inside, as the list or the map that has it, and its index or key."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def change_json(data: bytes, samples: list[bytes], chance: random.Random) -> bytes:
    """Raises ValueError or IndexError where `data`, or the sample drawn, has nothing to change."""
    document = json.loads(data)
    parent, key = chance.choice(list(_places(document)))
    donor, donated = chance.choice(list(_places(json.loads(chance.choice(samples)))))
    match chance.randrange(4):
        case 0:
            del parent[key]
        case 1:
            parent[key] = chance.choice(ODD_VALUES)
        case 2:
            parent[key] = donor[donated]
        case 3 if isinstance(parent, dict):
            parent[str(donated)] = donor[donated]
        case 3:
            parent.append(parent[key])
    return json.dumps(document).encode()
