// The Run dialog keeps a draft on the server, so that mending the rule file does not upload the inputs again.

import { attempt, call, element, finding, refresh, valuesOf } from "./page.js";

const FILES_SHOWN = 200;
const dialog = document.getElementById("new-run");
const form = dialog.querySelector("form");
const { toml_content: ruleFile, profile } = form.elements;
const [drop, chosen, problems, doing] = ["drop", "chosen", "problems", "doing"].map((id) => document.getElementById(id));
const serverProfiles = [...profile.options].slice(1).map((option) => option.value);
const files = new Map();
let draft = null;

async function add(entries) {
  entries = entries.filter(([path]) => !/^\.(git|gridflow|gridflow-launch|exit-code|oxo-flow)(\/|$)/.test(path));
  const ruleFiles = entries.filter(([path]) => /^[^/]+\.oxoflow$/.test(path)).sort();
  const main = ruleFiles.find(([path]) => path === "main.oxoflow") ?? (ruleFile.value.trim() ? null : ruleFiles[0]);
  entries.filter((entry) => entry !== main).forEach(([path, file]) => files.set(path, file));
  if (main) ruleFile.value = await main[1].text();
  showFiles();
}

function showFiles() {
  const paths = [...files.keys()].sort();
  const remove = (path) => () => files.delete(path) && showFiles();
  const button = (path) => element("button", { type: "button", className: "link", ariaLabel: `Remove ${path}`, onclick: remove(path) }, "✕");
  chosen.replaceChildren(...paths.slice(0, FILES_SHOWN).map((path) => element("li", {}, path, button(path))));
  if (paths.length > FILES_SHOWN) chosen.append(element("li", {}, `and ${paths.length - FILES_SHOWN} more`));
  const own = paths.flatMap((path) => path.match(/^profiles\/([^/]+)\.(?:toml|oxoflow)$/)?.[1] ?? []);
  const options = [...new Set([...own, ...serverProfiles])].map((name) => new Option(name, name, false, name === profile.value));
  profile.replaceChildren(profile.options[0], ...options);
}

/** A folder with a rule file at its top is the project itself, so its own name is no part of the paths. */
function withoutProjectFolder(entries) {
  const top = entries.find(([path]) => /^[^/]+\/[^/]+\.oxoflow$/.test(path) && !path.startsWith("profiles/"))?.[0];
  const prefix = top && !ruleFile.value.trim() ? top.slice(0, top.indexOf("/") + 1) : "";
  return entries.map(([path, file]) => [path.startsWith(prefix) ? path.slice(prefix.length) : path, file]);
}

async function walk(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    found.push(...(await Promise.all(batch.map(walk))).flat());
  }
  return found;
}

function parseConfig(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const wrong = lines.find((line) => !line.includes("="));
  if (wrong) throw new Error(`Config values: write "${wrong.trim()}" as key=value.`);
  return Object.fromEntries(lines.map((line) => line.split(/=(.*)/, 2).map((part) => part.trim())));
}

async function discardDraft() {
  const old = draft;
  draft = null;
  if (old) await fetch(`${old.api}/draft`, { method: "DELETE", keepalive: true }).catch(() => {});
}

async function updateDraft({ toml_content, cluster_id, name }, options) {
  const hasExtraFiles = draft && [...draft.sent.keys()].some((path) => !files.has(path));
  if (hasExtraFiles || draft?.cluster_id !== cluster_id || draft?.name !== name) await discardDraft();
  if (!draft) {
    const { run_id } = await call("POST", "/api/runs", { ...options, toml_content, cluster_id, name, draft: true });
    draft = { run_id, api: `/api/runs/${run_id}`, cluster_id, name, sent: new Map() };
  }
  const { api, sent } = draft;
  const unsent = [...files].filter(([path, file]) => sent.get(path) !== file);
  for (const [index, [path, file]] of unsent.entries()) {
    doing.textContent = `Uploading ${index + 1} of ${unsent.length}: ${path}`;
    await call("PUT", `${api}/files?${new URLSearchParams({ path })}`, file);
    sent.set(path, file);
  }
  await call("PUT", `${api}/files?path=main.oxoflow`, toml_content);
  return api;
}

function showProblems(found) {
  const show = ({ level, file, rule, key, message }) => {
    const place = [file !== "main.oxoflow" && file, rule && `rule ${rule}`, key].filter(Boolean).join(", ");
    return finding(level === "error" ? "bad" : "stopped", (level === "error" ? "Error" : "Warning") + (place && ` in ${place}`), message);
  };
  found.sort((one, other) => (other.level === "error") - (one.level === "error"));
  problems.replaceChildren(...(found.length ? found.map(show) : [finding("good", "✓ Valid", "No problems were found.")]));
  problems.scrollIntoView({ block: "nearest" });
}

async function submit(action) {
  const { toml_content, cluster_id, name, config, ...flags } = valuesOf(form);
  const options = { ...flags, config: parseConfig(config) };
  problems.replaceChildren();
  try {
    const api = await updateDraft({ toml_content, cluster_id, name }, options);
    doing.textContent = cluster_id ? "Checking on the cluster…" : "Checking…";
    const answer = await call("POST", `${api}/${action}`, options);
    if (action === "validate") return showProblems(answer.problems);
    draft = null;
    location.assign(`/runs/${answer.run_id}${options.dry_run ? "?tab=logs" : ""}`);
  } catch (error) {
    if (!error.problems) throw error;
    showProblems(error.problems);
  } finally {
    doing.textContent = "";
  }
}

form.addEventListener("submit", ({ submitter }) => attempt(form, () => submit(submitter.value)));
dialog.addEventListener("close", () => discardDraft().then(refresh));
addEventListener("pagehide", discardDraft);

for (const picker of drop.querySelectorAll("input")) {
  picker.addEventListener("change", async () => {
    await add(withoutProjectFolder([...picker.files].map((file) => [file.webkitRelativePath || file.name, file])));
    picker.value = "";
  });
}
for (const name of ["dragover", "dragleave", "drop"]) {
  dialog.addEventListener(name, async (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    drop.classList.toggle("over", name === "dragover");
    const entries = name === "drop" ? [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()) : [];
    if (entries.length) add(withoutProjectFolder((await Promise.all(entries.filter(Boolean).map(walk))).flat()));
  });
}
document.getElementById("example").addEventListener("click", async () => {
  if (ruleFile.value.trim() && !confirm("Replace the rule file with the example?")) return;
  ruleFile.value = await (await fetch("/static/example.oxoflow")).text();
});
