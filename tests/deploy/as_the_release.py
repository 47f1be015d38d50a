"""A program that runs in the first release's source, and so imports that version's modules.

Each line of its input names a function below and its arguments. It answers with a line of JSON.
"""

import asyncio
import json
import pkgutil
import sys
from types import SimpleNamespace
from unittest import mock

import msgspec

from agent import config
from cni.addresses.locks import Locks
from dra.claim import Claim
from dra.kube.objects import ConfigMap, Metadata, Object
from dra.ledger import Record
from drayard.controller import config as controller_config
from drayard.controller import wiring
from drayard.controller.storage import wishes
from drayard.profiles import objects, validation
from lvm import tags
from lvm.persistent import ClaimSpec, StorageClass


def _model(name):
    model = pkgutil.resolve_name(name)
    return Record[model] if name.endswith(":Plan") else model


def _locks(kube):
    return Locks(kube, SimpleNamespace(metadata=Metadata(name="node1", uid="node-uid")))


def schema(name):
    return msgspec.json.schema(_model(name))


def rewrite(name, document):
    return msgspec.json.decode(json.dumps(document), type=_model(name))


def write_tags(*label):
    return tags.write(tags.Label(*label))


def read_tags(written):
    return tags.read(written)


def take_address(address, claim, interface, network):
    kube = mock.AsyncMock()
    asyncio.run(_locks(kube)._try(address, Claim(*claim, ()), interface, network))
    return kube.create.call_args.args[1]


def addresses(listed, ending):
    """Those that it counts as held, and those that it deletes when the claim `ending` ends."""
    found = msgspec.convert(listed, list[Object])

    async def matching(_, labels):
        wanted = dict(pair.split("=") for pair in labels.split(","))
        return [each for each in found if wanted.items() <= each.metadata.labels.items()]

    kube = mock.AsyncMock(list=matching)
    held = asyncio.run(_locks(kube).held())
    asyncio.run(_locks(kube).release(ending))
    return held, [call.args[1] for call in kube.delete.call_args_list]


def store_profile(document):
    reading = validation.read(document, namespace="ml")
    assert not reading.mistakes, reading.mistakes
    return objects.manifests(reading.profile)


def restore_profile(stored):
    reading = objects.read(msgspec.convert(stored, ConfigMap))
    assert not reading.mistakes, reading.mistakes
    return objects.manifests(reading.profile)


def agent_config(document):
    return config.parse(document, "config")


def controllers_config(document):
    features = wiring.choose(None, ("network", "storage"))
    return controller_config.parse(features, document, "config")


def volume_for(claim, parameters):
    storage_class = {
        "metadata": {"name": "a"},
        "provisioner": "topolvm.io",
        "parameters": parameters,
    }
    domain = config.parse({}, "config")["lvm.drayard.io"].domain
    return wishes.wish(
        msgspec.convert(claim, ClaimSpec), msgspec.convert(storage_class, StorageClass), domain
    )


if __name__ == "__main__":
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        try:
            answer = {"value": globals()[function](*arguments)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(
            msgspec.json.encode(
                answer, enc_hook=lambda it: getattr(it, "template", str(it))
            ).decode(),
            flush=True,
        )
