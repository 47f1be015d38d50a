// What the form edits: a profile with its mappings as lists, so that a key can be half typed.

export const REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution";
export const PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution";

export function toDraft({ nodeSelector = {}, nodeAffinity = {}, volumes = {}, tolerations = [], devices, ...rest }) {
  return {
    ...rest,
    selector: Object.entries(nodeSelector).map(([key, value]) => ({ key, value })),
    required: nodeAffinity[REQUIRED]?.nodeSelectorTerms ?? [],
    preferred: nodeAffinity[PREFERRED] ?? [],
    volumes: Object.entries(volumes).map(([key, volume]) => ({ key, ...volume })),
    tolerations,
    devices: devices ? JSON.stringify(devices, null, 2) : "",
  };
}

// The server checks the profile. The mistakes given here are those that JSON cannot carry to it.
export function fromDraft({ selector, required, preferred, volumes, devices, ...rest }) {
  const mistakes = [];

  function mapping(field, rows, valueOf) {
    const filled = rows.filter((row) => Object.values(row).some(Boolean));
    filled.forEach(({ key }, index) => {
      if (filled.findIndex((row) => row.key === key) === index) return;
      mistakes.push({ path: `${field}[${key}].key`, message: "is given twice; keep one" });
    });
    return Object.fromEntries(filled.map(({ key, ...others }) => [key, valueOf(others)]));
  }

  const profile = {
    ...rest,
    volumes: mapping("volumes", volumes, (volume) => volume),
    nodeSelector: mapping("nodeSelector", selector, ({ value }) => value),
    nodeAffinity: { [REQUIRED]: required.length ? { nodeSelectorTerms: required } : null, [PREFERRED]: preferred },
  };
  try {
    profile.devices = JSON.parse(devices.trim() || "null");
  } catch (error) {
    mistakes.push({ path: "devices", message: error.message });
  }
  return { profile, mistakes };
}
