from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from dra.controller.admission import Denied
from dra.kube.objects import Metadata
from drayard.api.devicequota import DeviceQuota, Spec
from drayard.quota.accounting import RESERVATION_SECONDS, Charge, Request, admit, recount

NOW = datetime(2026, 1, 1, tzinfo=UTC)
UNCOUNTED = DeviceQuota(Metadata("team", namespace="web"), Spec({"size": "10"}))


def size(amount, **more):
    return Charge(Counter(size=amount), **more)


def counted(quota=UNCOUNTED, stored=None, seen=None, now=NOW):
    return replace(quota, status=recount(quota, stored or {}, seen or {}, now))


STEPS = st.tuples(
    st.sampled_from(["ask", "ask", "store", "fail", "delete", "watch", "count"]),
    st.sampled_from("abcd"),
    st.integers(1, 7),
)


@settings(max_examples=100)
@given(st.lists(STEPS, min_size=20, max_size=60))
def test_what_is_stored_never_passes_the_quota_however_late_the_controller_sees_it(steps):
    quota, admitted, stored, events, watched, seen = counted(), {}, {}, [], {}, {}
    for version, (step, key, amount) in enumerate(steps, start=1):
        if step == "ask" and key not in admitted:
            about, old = stored.get(key) or (Metadata(uid=f"uid{version}"), None)
            request = Request(key, about.uid, size(amount), old, int(about.resource_version or 0))
            try:
                quota, admitted[key] = admit(quota, request, NOW), request
            except Denied:
                continue
        elif step in ("store", "fail") and (request := admitted.pop(key, None)) and step == "store":
            stored[key] = Metadata(uid=request.uid, resource_version=str(version)), request.new
            events.append((key, *stored[key]))
        elif step == "delete" and key in stored and key not in admitted:
            events.append((key, stored.pop(key)[0], Charge()))
        elif step == "watch" and events:
            name, about, charge = events.pop(0)
            watched[name] = charge
            seen[about.uid] = about
        elif step == "count":
            quota = counted(quota, watched, seen)
        assert sum(charge.amounts["size"] for _, charge in stored.values()) <= 10


def test_what_was_admitted_and_never_stored_is_given_back():
    quota = admit(counted(), Request("a", "1", size(8)), NOW)
    assert admit(quota, Request("a", "2", size(8)), NOW).used == {"size": 8}
    assert counted(quota).used == {"size": 8}
    assert counted(quota, now=NOW + timedelta(seconds=RESERVATION_SECONDS)).used == {"size": 0}


def test_a_quota_that_is_exceeded_refuses_only_what_it_caps_and_what_grows():
    quota = counted(stored={"a": size(12)})
    assert quota.status.conditions[0].reason == "Exceeded"
    assert admit(quota, Request("b", "1", Charge(Counter(gpus=1))), NOW) == quota
    assert admit(quota, Request("a", "1", size(11), size(12), 5), NOW) == quota
    with pytest.raises(Denied, match="needs 1 of size where 12 of 10 is taken"):
        admit(quota, Request("a", "1", size(13), size(12), 5), NOW)


def test_a_quota_that_is_not_counted_admits_nothing():
    with pytest.raises(Denied, match="not counted yet"):
        admit(UNCOUNTED, Request("a", "1", size(1)), NOW)


def test_a_reservation_is_worth_only_what_was_checked():
    quota = admit(counted(), Request("a", "1", size(100), size(99), 5), NOW)
    for again in (Request("a", "1", size(100)), Request("a", "1", size(100), size(1), 5)):
        with pytest.raises(Denied):
            admit(quota, again, NOW)
