// What the form edits: a profile with its mappings as lists, so that a key can be half typed.

export const REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution";
export const PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution";
export const NO_SHORT_FORMS = { gpu: "", nic: "", volume: "", dataset: "", aligned: null };

export function toDraft({ nodeSelector = {}, nodeAffinity = {}, volumes = {}, tolerations = [], ...rest }) {
  return structuredClone({
    ...rest,
    selector: Object.entries(nodeSelector).map(([key, value]) => ({ key, value })),
    required: nodeAffinity[REQUIRED]?.nodeSelectorTerms ?? [],
    preferred: nodeAffinity[PREFERRED] ?? [],
    volumes: Object.entries(volumes).map(([key, volume]) => ({ key, ...volume })),
    tolerations,
    shortForms: NO_SHORT_FORMS,
  });
}

// The server checks the profile. The mistakes given here are those that JSON cannot carry to it.
export function fromDraft({ selector, required, preferred, volumes, ...rest }) {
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
  return { profile, mistakes };
}

// A field that was filled in and emptied again is the same as one that was never there.
export function isSame(first, second) {
  const isBlank = (value) => [null, ""].includes(value) || value?.length === 0;
  const spelt = (whole) => JSON.stringify({ whole }, (_, value) => (isBlank(value) ? undefined : value));
  return spelt(first) === spelt(second);
}
