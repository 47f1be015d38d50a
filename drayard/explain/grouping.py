"""One explanation for each set of pods that are alike."""

import re
from collections.abc import Hashable, Sequence

import msgspec
from msgspec.structs import replace

from drayard.explain.facts import Facts
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import Explanation
from drayard.scheduling.pods import Pod

_INCIDENTAL = re.compile(r"[-0-9a-f]{32,}|\b[0-9.ms]+s\b")
"""The UIDs, container ids and back-off times in the kubelet's messages."""


def grouped(facts: Facts, pods: Sequence[Pod]) -> list[Explanation]:
    """Pods that ask the scheduler the same thing cost one search. The unhappy come first."""
    searches: dict[bytes, Hashable] = {}
    groups: dict[Hashable, tuple[Explanation, list[str]]] = {}
    for pod in map(facts.current, pods):
        question = b"" if pod.spec.node_name else _question(facts.cluster, pod)
        if (gist := searches.get(question)) is None:
            answer = facts.explain(pod)
            gist = _gist(answer, pod)
            groups.setdefault(gist, (answer, []))
            if question:
                searches[question] = gist
        groups[gist][1].append(pod.metadata.key)
    answers = [replace(answer, alike=tuple(keys[1:])) for answer, keys in groups.values()]
    return sorted(
        answers, key=lambda each: each.state in ("running", "finished") and not each.reasons
    )


def _question(cluster: Cluster, pod: Pod) -> bytes:
    """All that the answer depends on, without the names that are the pod's own."""
    claims = [
        (claim.spec, claim.status.allocation) if (claim := cluster.claims.get(key)) else key
        for key in pod.claim_keys
    ]
    pvcs = [
        (pvc.spec, pvc.selected_node, pvc.metadata.deletion_timestamp)
        if (pvc := cluster.pvcs.get(key))
        else key
        for key in pod.pvcs
    ]
    return msgspec.json.encode((replace(pod.spec, volumes=()), pod.status.phase, claims, pvcs))


def _gist(answer: Explanation, pod: Pod) -> Hashable:
    own = [key.partition("/")[2] for key in (*pod.claim_keys, *pod.pvcs, pod.metadata.key)]
    names = re.compile("|".join(map(re.escape, own)))
    texts = [reason.text for reason in answer.reasons]
    texts += (f"{fit.node} {reason.text}" for fit in answer.nodes for reason in fit.reasons)
    plain = _INCIDENTAL.sub("", names.sub("", "\n".join(texts)))
    return answer.state, pod.status.phase, bool(pod.metadata.deletion_timestamp), plain
