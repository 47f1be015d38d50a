"""Running checks side by side, so that one which fails or hangs hides no other."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence

from dra.base.errors import Problem, explain
from dra.driver import Finding
from dra.kube.errors import Forbidden
from drayard.scheduling.formatting import short_list

_SECONDS = 90
_MOST_FINDINGS = 10

Check = Awaitable[Sequence[Finding]]


async def together(checks: Mapping[str, Check]) -> list[Finding]:
    results = await asyncio.gather(*(_one(name, check) for name, check in checks.items()))
    return [finding for findings in results for finding in findings]


def capped(by_name: Mapping[str, Finding], things: str) -> list[Finding]:
    """The first few findings of one check, the failures first. The rest share one more."""
    names = sorted(by_name, key=lambda name: by_name[name].status != "failed")
    findings = [by_name[name] for name in names[:_MOST_FINDINGS]]
    if rest := names[_MOST_FINDINGS:]:
        first, detail = by_name[rest[0]], f"more {things} are in trouble: {short_list(rest)}"
        findings.append(Finding(first.check, first.status, detail, "fix those above first"))
    return findings


async def _one(name: str, check: Check) -> Sequence[Finding]:
    try:
        async with asyncio.timeout(_SECONDS):
            return await check
    except Forbidden as error:
        return [Finding(name, "skipped", str(error), "run doctor as an administrator to see this")]
    except TimeoutError:
        cure = "look for a hung process on the node, and run doctor again"
        return [Finding(name, "failed", f"no answer in {_SECONDS} s", cure)]
    except (Problem, OSError) as error:
        return [Finding(name, "failed", explain(error), "fix that, and run doctor again")]
