// A run's options, between the API and the fields of a form.

export function optionsFrom({ config, profile, max_jobs, keep_going, dry_run }) {
  const lines = config.split("\n").filter((line) => line.trim());
  const wrong = lines.find((line) => !line.includes("="));
  if (wrong) throw new Error(`Config values: write "${wrong.trim()}" as key=value.`);
  const pairs = lines.map((line) => line.split(/=(.*)/, 2).map((part) => part.trim()));
  const twice = pairs.find(([key], index) => pairs.findIndex(([other]) => other === key) < index);
  if (twice) throw new Error(`Config values: ${twice[0]} is given twice.`);
  return { config: Object.fromEntries(pairs), profile, max_jobs, keep_going, dry_run };
}

export function fieldsFrom(options) {
  return { ...options, config: Object.entries(options.config).map((pair) => pair.join("=")).join("\n") };
}

export function offerProfiles(select, names) {
  const options = [...new Set(names)].map((name) => new Option(name, name, false, name === select.value));
  select.replaceChildren(select.options[0], ...options);
}

export function isOfConfigValue({ key }, options) {
  return key?.startsWith("config.") && key.slice("config.".length) in options.config;
}
