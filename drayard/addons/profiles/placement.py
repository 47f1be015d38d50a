"""Reading and checking the fields that say where a pod may run."""

from dra.kube import syntax
from dra.kube.objects import NodeSelector, NodeSelectorTerm, Requirement, Toleration
from drayard.addons.profiles import terms
from drayard.addons.profiles.fields import Field
from drayard.addons.profiles.profile import PREFERRED, REQUIRED, NodeAffinity, Preference, Profile

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_INT64 = 2**63 - 1


def selector(field: Field) -> dict[str, str]:
    return {key: entry.text(syntax.label_value) for key, entry in field.entries(syntax.label_key)}


def affinity(field: Field) -> NodeAffinity | None:
    """A pod's `affinity.nodeAffinity`, alone or still wrapped in its `affinity`."""
    if isinstance(field.value, dict) and "nodeAffinity" in field.value:
        if others := [
            str(key) for key in field.value if key != "nodeAffinity" and field.value[key]
        ]:
            field.refuse(f"holds {others[0][:64]}, but a profile has node affinity only")
        field = Field(field.value["nodeAffinity"], field.path, field.errors)
    required, preferred = field.record(REQUIRED, PREFERRED)
    (listed,) = required.record("nodeSelectorTerms")
    if isinstance(required.value, dict) and not listed.value:
        listed.refuse("needs at least one term; with none, no node would match")
    alternatives = tuple(map(_term, listed.items()))
    preferences = tuple(map(_preference, preferred.items()))
    if not alternatives and not preferences:
        return None
    return NodeAffinity(NodeSelector(alternatives) if alternatives else None, preferences)


def check_possible(profile: Profile, field: Field) -> None:
    faults = [terms.contradiction(term, profile.node_selector) for term in profile.required_terms]
    if faults and all(faults):
        field.refuse(f"no node can match: {faults[0]}")


def toleration(field: Field) -> Toleration:
    keys = ("key", "operator", "value", "effect", "tolerationSeconds")
    key, operator, value, effect, seconds = field.record(*keys)
    read = Toleration(
        key=key.text(syntax.label_key),
        operator=operator.choice(("Equal", "Exists")),
        value=value.text(syntax.label_value),
        effect=effect.choice(EFFECTS),
        toleration_seconds=None if seconds.value in (None, "") else seconds.whole_number(0, _INT64),
    )
    if not read.key and read.operator != "Exists":
        key.refuse("is required, unless the operator is Exists, which then tolerates every taint")
    if read.value and read.operator == "Exists":
        value.refuse("must be empty with the operator Exists")
    if read.toleration_seconds is not None and read.effect != "NoExecute":
        seconds.refuse("applies only to the effect NoExecute")
    return read


def _preference(field: Field) -> Preference:
    weight, term = field.record("weight", "preference")
    return Preference(weight.whole_number(1, 100) or 0, _term(term))


def _term(field: Field) -> NodeSelectorTerm:
    expressions, fields = field.record("matchExpressions", "matchFields")
    if not expressions.value and not fields.value:
        field.refuse("needs at least one expression; an empty term matches no node")
    return NodeSelectorTerm(
        tuple(map(_on_label, expressions.items())), tuple(map(_on_name, fields.items()))
    )


def _on_label(field: Field) -> Requirement:
    key, operator, values = field.record("key", "operator", "values")
    label = key.text(syntax.label_key, required=True)
    verb = operator.choice(OPERATORS, required=True)
    items = values.items()
    if verb in ("Gt", "Lt"):
        if len(items) != 1:
            values.refuse(f"{verb} needs exactly one whole number")
        numbers = (item.amount(syntax.integer, required=True) for item in items)
        return Requirement(label, verb, tuple(numbers))
    if verb in ("In", "NotIn") and not items:
        values.refuse(f"{verb} needs at least one value")
    if verb in ("Exists", "DoesNotExist") and items:
        values.refuse(f"{verb} takes no values")
    return Requirement(label, verb, tuple(item.text(syntax.label_value) for item in items))


def _on_name(field: Field) -> Requirement:
    key, operator, values = field.record("key", "operator", "values")
    requirement = Requirement(
        key.choice(("metadata.name",), required=True),
        operator.choice(("In", "NotIn"), required=True),
        tuple(item.text(syntax.subdomain, required=True) for item in values.items()),
    )
    if len(requirement.values) != 1:
        values.refuse("needs exactly one node's name")
    return requirement
