import functools
import subprocess
from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def helm_template(*arguments):
    command = ["helm", "template", "drayard", DEPLOY / "chart", "--kube-version=1.34.0", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@functools.cache
def rendered(*arguments):
    """The chart's objects, by kind and name."""
    result = helm_template(*arguments)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader))
    return {(one["kind"], one["metadata"]["name"]): one for one in objects}
