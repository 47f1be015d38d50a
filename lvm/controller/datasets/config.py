"""The section `datasets` of the controller's config file."""

from dra.base.schema import Section
from dra.controller.feature import Context, Feature
from dra.kube import syntax


class DatasetsConfig(Section, frozen=True):
    namespaces: tuple[str, ...] = ()
    """Fill the Datasets of these namespaces; by default none. The chart lets the controller create
    pods there, so each must exist, and a wildcard will not do."""

    def __post_init__(self) -> None:
        for namespace in self.namespaces:
            if why := syntax.name(namespace):
                raise ValueError(f"namespaces: {why}")


class Datasets(Feature[DatasetsConfig]):
    """Only the section. The provisioner does the work, since it keeps the account of bytes."""

    config_type = DatasetsConfig


def section_of(context: Context) -> DatasetsConfig | None:
    """None where the feature is off."""
    section = context.config.value.get("datasets")
    return section if isinstance(section, DatasetsConfig) else None
