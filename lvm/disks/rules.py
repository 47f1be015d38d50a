"""Which disks each rule may take, and which volume group each goes to. No I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from dra.device import digest
from lvm.api.accounting import group_name
from lvm.backend import capacity, groups
from lvm.backend.report import Group, Report
from lvm.config import StorageConfig
from lvm.disk_rule import DiskRule
from lvm.disks.history import History, RuleHistory
from lvm.disks.survey import Disk


@dataclass(frozen=True)
class Rule:
    """One class's `disks`, with what has come of it on this node."""

    device_class: str
    first_group: str
    disks: DiskRule
    groups: Mapping[int, Group]
    history: RuleHistory

    @property
    def match_tag(self) -> str:
        """On its groups. It shows that the match is not new, even if the history is lost."""
        return groups.tag("match", self.history.match)

    def tags_of(self, number: int) -> list[str]:
        """For a new group."""
        further = [groups.tag("follows", self.first_group), groups.tag("number", number)]
        return [groups.FORMAT, self.match_tag, *(further if number > 1 else ())]

    def name_of(self, number: int) -> str:
        group = self.groups.get(number)
        return group.name if group else group_name(self.first_group, number)


@dataclass(frozen=True)
class Verdict:
    disk: Disk
    status: Literal["taken", "planned", "withheld"]
    reason: str = ""
    rule: Rule | None = None
    """The rule that matches the disk, or one of them."""
    number: int = 0
    """Of the group that a planned disk goes to."""
    is_used_raw: bool = False


@dataclass(frozen=True)
class Machine:
    disks: Sequence[Disk]
    report: Report
    group_of: Mapping[str, str]
    """By the name of each disk that is a physical volume: its volume group."""

    def disks_in(self, group: str) -> list[Disk]:
        return [disk for disk in self.disks if self.group_of.get(disk.name) == group]


def of_config(config: StorageConfig, machine: Machine, history: History) -> list[Rule]:
    """Each with its history brought up to date."""
    found = []
    for device_class in config.device_classes:
        if device_class.disks:
            first = device_class.volume_group
            existing = groups.numbered(first, machine.report)
            known = history.get(first, RuleHistory())
            known = _brought_up_to_date(known, device_class.disks, existing, machine)
            found.append(Rule(device_class.name, first, device_class.disks, existing, known))
    return found


def _brought_up_to_date(
    known: RuleHistory, rule: DiskRule, existing: Mapping[int, Group], machine: Machine
) -> RuleHistory:
    # Only the keys that are set, so that a key that a later version adds makes no match new.
    keys = msgspec.to_builtins(rule.match, enc_hook=int)
    match = digest(repr(sorted(pair for pair in keys.items() if pair[1] is not None)))
    at_first, unknown = known.at_first, known.unknown
    if match != known.match:
        is_new = all(match not in groups.tagged(group, "match") for group in existing.values())
        at_first = frozenset(disk.identity for disk in machine.disks if is_new) - known.passed_over
        if not (is_new or known.match):
            unknown = frozenset(disk.identity for disk in machine.disks)
    members = dict(known.groups)
    for number, group in existing.items():
        present = frozenset(disk.identity for disk in machine.disks_in(group.name))
        away = members.get(number, frozenset()) if group.missing_disks else frozenset()
        members[number] = present | away
    taken = {disk for number in existing for disk in members[number]}
    at_first -= taken
    grouped = {disk.identity for disk in machine.disks if disk.name in machine.group_of}
    matching = frozenset(disk.identity for disk in machine.disks if not disk.mismatch(rule.match))
    return RuleHistory(
        match=match,
        at_first=at_first,
        labels={disk: label for disk, label in known.labels.items() if disk not in grouped | taken},
        groups=members,
        passed_over=matching - at_first,
        used_raw=known.used_raw - grouped,
        unknown=unknown - grouped,
    )


def screen(disk: Disk, rules: Sequence[Rule], machine: Machine) -> Verdict:
    """A disk that is `planned` here has yet to be probed, and to be given a group."""
    if group := machine.group_of.get(disk.name):
        for rule in rules:
            if any(group == own.name for own in rule.groups.values()):
                return Verdict(disk, "taken", f"it is in volume group {group}", rule)
    mismatches = [(rule, disk.mismatch(rule.disks.match)) for rule in rules]
    matching = [rule for rule, key in mismatches if not key]
    if not matching:
        keys = (f"the {key} of class {rule.device_class}" for rule, key in mismatches)
        return Verdict(disk, "withheld", f"it does not match {' or '.join(keys)}")
    rule = matching[0]
    if group:
        reason = f"it is in volume group {group}"
    elif disk.unfit:
        reason = disk.unfit
    elif len(matching) > 1:
        classes = " and ".join(rule.device_class for rule in matching)
        reason = f"the classes {classes} each match it; narrow their matches until only one does"
    elif not (
        rule.disks.hot_add or disk.identity in {*rule.history.at_first, *rule.history.labels}
    ):
        reason = f"{_why_late(disk, rule)}; set hot-add: true to take it"
    else:
        return Verdict(disk, "planned", rule=rule)
    return Verdict(disk, "withheld", reason, rule)


def _why_late(disk: Disk, rule: Rule) -> str:
    first = f"the node first saw the match of class {rule.device_class}"
    if disk.identity in rule.history.unknown:
        return (
            f"the agent's {groups.HISTORY_FILE} was lost, or the rule was removed for a while, so "
            f"nothing says whether it was there when {first}"
        )
    return f"it came, or left its group, after {first}"


def assign(
    rule: Rule, blank: Sequence[Disk], machine: Machine, named: Collection[str]
) -> Iterator[Verdict]:
    """A group for each blank disk. `named` are the volume groups that the config names."""
    members = {number: machine.disks_in(group.name) for number, group in rule.groups.items()}
    # A group whose disks are all blank again was removed. Any other that lvm lacks may come back.
    identities = {disk.identity for disk in blank}
    away = [
        number for number, disks in rule.history.groups.items() if not disks or disks - identities
    ]
    last = max((*members, *away), default=0)
    for disk in blank:
        if not (number := _group_for(disk, rule.disks, members)):
            number = last + 1
            while number > 1 and rule.name_of(number) in (*named, *machine.report.groups):
                number += 1
            last, members[number] = number, []
        verdict = Verdict(disk, "withheld", _obstacle(disk, rule, number, members[number]), rule)
        if not verdict.reason:
            verb = "joins" if members[number] or number in rule.groups else "starts"
            reason = f"it {verb} volume group {rule.name_of(number)} of class {rule.device_class}"
            verdict = replace(verdict, status="planned", reason=reason, number=number)
            members[number].append(disk)
        yield verdict


def _group_for(disk: Disk, rule: DiskRule, members: Mapping[int, Sequence[Disk]]) -> int | None:
    for number, disks in members.items():
        roots = {member.topology.pcie_root for member in disks}
        if rule.group_by == "node" or (
            rule.group_by == "pcie-root" and roots == {disk.topology.pcie_root}
        ):
            return number
    return None


def _obstacle(disk: Disk, rule: Rule, number: int, members: Sequence[Disk]) -> str:
    if (group := rule.groups.get(number)) and (reason := why_left_alone(group)):
        return reason
    if members and members[0].sector != disk.sector:
        return (
            f"its sectors have {disk.sector} bytes, and those of volume group "
            f"{rule.name_of(number)} have {members[0].sector}; give it a class of its own"
        )
    return ""


def why_left_alone(group: Group) -> str:
    if groups.tagged(group, "format") and groups.FORMAT not in group.tags:
        return f"a newer Drayard made volume group {group.name}; upgrade again"
    return capacity.trouble_of(group)
