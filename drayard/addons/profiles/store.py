"""Create, get, list, update and delete: the one implementation behind the CLI and both APIs."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from dra.base.errors import Invalid, Problem
from dra.kube import syntax
from dra.kube.client import Kube
from dra.kube.errors import Conflict, NotFound
from dra.kube.objects import CONFIG_MAPS, ConfigMap, Object, OwnerReference
from drayard.addons.profiles import dry_run as second_tier
from drayard.addons.profiles import objects, validation
from drayard.addons.profiles.profile import (
    Document,
    FieldError,
    InvalidProfile,
    ParsedProfile,
    Profile,
    plain,
)


class Exists(Conflict):
    """The name is taken. Any other Conflict means that the profile changed meanwhile."""


class Store:
    def __init__(self, kube: Kube, *, remark: Callable[[str], None] = lambda text: None) -> None:
        self._kube = kube
        self._remark = remark
        self.namespace = kube.namespace

    async def get(self, namespace: str, name: str) -> ParsedProfile:
        return objects.read(await self._stored(namespace, name))

    async def list(self, namespace: str, *, labels: str = "") -> list[ParsedProfile]:
        """Those with errors too, so that they can be found and mended."""
        stored = await self._kube.list(CONFIG_MAPS, namespace=namespace, labels=labels)
        return [
            objects.read(config_map)
            for config_map in stored
            if not objects.why_no_profile(config_map)
        ]

    async def source(self, namespace: str, name: str) -> Document:
        """What is stored, unchecked, to be changed and handed to `update`."""
        return objects.decode(await self._stored(namespace, name))[0]

    async def for_pod(self, namespace: str, name: str) -> Profile:
        """The profile, if a pod that is given it now would get all that it promises."""
        profile = (await self.get(namespace, name)).valid()
        if profile.devices and not objects.is_current(await self._template(profile), profile):
            raise Problem(
                f"the ResourceClaimTemplate {profile.template_name} is missing or out of date; "
                f"`drayard profile update {name} -n {namespace}` makes it"
            )
        return profile

    async def lacking_templates(self, namespace: str, profiles: Iterable[Profile]) -> set[str]:
        """The keys of those that `for_pod` would refuse for their template, found by one list."""
        if not (with_devices := [profile for profile in profiles if profile.devices]):
            return set()
        listed = await self._kube.list(objects.TEMPLATES, namespace=namespace)
        templates = {template.metadata.key: template for template in listed}
        return {
            profile.key
            for profile in with_devices
            if not objects.is_current(
                templates.get(f"{profile.namespace}/{profile.template_name}"), profile
            )
        }

    async def create(self, namespace: str, document: object, *, dry_run: bool = False) -> Profile:
        profile = await self._checked(document, namespace)
        if taken := await self._kube.find(CONFIG_MAPS, profile.name, namespace=namespace):
            kind = "a ConfigMap named" if objects.why_no_profile(taken) else "profile"
            raise Exists(f"{kind} {profile.key} exists already; choose another name", 409)
        template = await self._own_template(profile) if profile.devices else None
        stored = await self._kube.create(CONFIG_MAPS, objects.config_map(profile), dry_run=dry_run)
        if not dry_run:
            try:
                await self._settle_template(profile, template, stored)
            except Problem:
                uid = stored.metadata.uid
                await self._kube.delete(CONFIG_MAPS, profile.name, namespace=namespace, uid=uid)
                raise
        return replace(profile, resource_version=stored.metadata.resource_version)

    async def update(
        self, namespace: str, name: str, document: object, *, dry_run: bool = False
    ) -> Profile:
        """Replace it. With a `resourceVersion`, only if nobody has changed it since."""
        before = await self._stored(namespace, name)
        had_devices = objects.decode(before)[0].get("devices")
        profile = await self._checked(document, namespace, name)
        if profile.resource_version not in ("", before.metadata.resource_version):
            raise Conflict(
                f"profile {profile.key} has changed since it was read; read it again", 409
            )
        template = await self._own_template(profile) if profile.devices or had_devices else None
        if profile.devices and not objects.is_current(template, profile):
            # Learn of a missing permission or a full quota while the old devices still work.
            trial = objects.template(profile)
            trial["metadata"] |= {"name": "", "generateName": "profile-"}
            await self._kube.create(objects.TEMPLATES, trial, dry_run=True)
        patch = _patch(before, objects.config_map(profile))
        stored = await self._kube.patch(
            CONFIG_MAPS, name, patch, namespace=namespace, dry_run=dry_run
        )
        if not dry_run:
            await self._settle_template(profile, template, stored)
        return replace(profile, resource_version=stored.metadata.resource_version)

    async def delete(self, namespace: str, name: str, *, dry_run: bool = False) -> None:
        """Pods that have the profile keep it, and their claims."""
        stored = await self._stored(namespace, name)
        profile = Profile(name, namespace)
        template = await self._template(profile) if "devices" in stored.data else None
        uid = stored.metadata.uid
        await self._kube.delete(CONFIG_MAPS, name, namespace=namespace, uid=uid, dry_run=dry_run)
        if template and objects.belongs(template, profile) and not dry_run:
            await self._settle_template(profile, template, stored)

    async def _checked(self, document: object, namespace: str, name: str = "") -> Profile:
        profile = validation.read(document, namespace=namespace, name=name).valid()
        errors = await second_tier.errors(self._kube, profile, self._remark)
        if errors := errors or device_errors(profile):
            raise InvalidProfile(profile.name, errors)
        return profile

    async def _stored(self, namespace: str, name: str) -> ConfigMap:
        for what, text in (("namespace", namespace), ("name", name)):
            if fault := syntax.name(text):
                raise Invalid(f"a profile's {what} {fault if text else 'is required'}")
        stored = await self._kube.find(CONFIG_MAPS, name, namespace=namespace)
        missing = f"there is no profile {name} in namespace {namespace}"
        if stored is None:
            raise NotFound(f"{missing}; `drayard profile list -A` lists them", 404)
        if reason := objects.why_no_profile(stored):
            raise NotFound(f"{missing}; there is such a ConfigMap, but {reason}", 404)
        return stored

    async def _template(self, profile: Profile) -> Object | None:
        name, namespace = profile.template_name, profile.namespace
        return await self._kube.find(objects.TEMPLATES, name, namespace=namespace)

    async def _own_template(self, profile: Profile) -> Object | None:
        template = await self._template(profile)
        if template and not objects.belongs(template, profile):
            raise Exists(
                f"the ResourceClaimTemplate {template.metadata.key} is not this profile's; "
                "remove it, or give the profile another name",
                409,
            )
        return template

    async def _settle_template(
        self, profile: Profile, held: Object | None, owner: ConfigMap
    ) -> None:
        """A template cannot be changed, so it is made anew. Meanwhile `for_pod` refuses."""
        if held and objects.is_current(held, profile) and not _orphaned(held, owner):
            return
        if held:
            name, uid = held.metadata.name, held.metadata.uid
            await self._kube.delete(objects.TEMPLATES, name, namespace=profile.namespace, uid=uid)
        if profile.devices:
            template = objects.template(profile)
            reference = OwnerReference("v1", "ConfigMap", profile.name, owner.metadata.uid)
            template["metadata"]["ownerReferences"] = [plain(reference)]
            await self._kube.create(objects.TEMPLATES, template)


def device_errors(profile: Profile) -> list[FieldError]:
    """What the drivers would refuse. To the API server, their parameters are opaque."""
    if not profile.devices:
        return []
    from drayard.scheduling.validation import claim_errors  # it imports all three drivers

    try:
        claim = profile.claim()
    except Invalid as error:
        path, _, message = str(error).removeprefix("the profile: ").partition(": ")
        return [FieldError(path, message)]
    return [FieldError("devices", text) for text in claim_errors(claim)]


def _orphaned(template: Object, owner: ConfigMap) -> bool:
    """Left by a deleted profile of this name, so that the garbage collector is about to take it."""
    return any(
        reference.uid != owner.metadata.uid for reference in template.metadata.owner_references
    )


def _patch(before: ConfigMap, after: ConfigMap) -> Document:
    """A merge patch, which leaves others' labels and annotations alone."""
    return {
        "metadata": {
            "resourceVersion": before.metadata.resource_version,
            "labels": after.metadata.labels,
            "annotations": {objects.DESCRIPTION: None, **after.metadata.annotations},
        },
        "data": {**dict.fromkeys(before.data), **after.data},
    }
