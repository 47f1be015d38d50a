"""CNI plugins that note every call, and do what a test tells them."""

import json
from typing import NamedTuple

_SCRIPT = """#!/bin/sh
name=${0##*/}; here=${0%/*}
request=$(cat)
[ "$CNI_COMMAND" = VERSION ] && exec cat "$here/$name.versions"
echo "$name $CNI_COMMAND ${CNI_IFNAME:--} ${CNI_NETNS:--} $request" >>"$here/calls"
for script in "$here/$name.$CNI_COMMAND" "$here/$name.$CNI_COMMAND.$CNI_IFNAME"; do
    [ -e "$script" ] && . "$script"
done
[ -e "$here/$name.real" ] && { echo "$request" | "$here/$name.real"; exit; }
[ "$CNI_COMMAND" != ADD ] || echo "{\\"by\\": \\"$name\\"}"
"""


class Call(NamedTuple):
    plugin: str
    verb: str
    if_name: str
    netns: str
    request: dict


class Scripted:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def install(self, name, versions=("0.3.1", "0.4.0", "1.0.0", "1.1.0"), real=None):
        (self.folder / f"{name}.versions").write_text(json.dumps({"supportedVersions": versions}))
        (self.folder / name).write_text(_SCRIPT)
        (self.folder / name).chmod(0o755)
        if real:
            (self.folder / f"{name}.real").symlink_to(real)

    def on(self, call, script):
        """`call` is `PLUGIN.VERB` or `PLUGIN.VERB.IFNAME`. Unlink what it gives to undo it."""
        (self.folder / call).write_text(script)
        return self.folder / call

    def fail(self, call, code=11):
        return self.on(call, f"""echo '{{"code": {code}, "msg": "as told"}}'; exit 1""")

    def calls(self, verb=None):
        file = self.folder / "calls"
        rows = (
            (line.split(" ", 4) for line in file.read_text().splitlines()) if file.exists() else ()
        )
        return [Call(*row[:4], json.loads(row[4])) for row in rows if verb in (None, row[1])]
