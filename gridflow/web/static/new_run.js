// The New run dialog keeps a draft on the server, so that mending the rule file does not upload the inputs again.

import { isOfConfigValue, offerProfiles, optionsFrom } from "./options.js";
import { attempt, call, element, refresh, request, showProblems, valuesOf } from "./page.js";
import { asProject, checkUnchanged, dropped, picked, upload } from "./uploads.js";

const FILES_SHOWN = 200;
const dialog = document.getElementById("new-run");
const form = dialog.querySelector("form");
const { toml_content: ruleFile, profile } = form.elements;
const [drop, chosen, problems, doing, which, start] = ["drop", "chosen", "problems", "doing", "which", "start"].map((id) =>
  document.getElementById(id),
);
const serverProfiles = [...profile.options].slice(1).map((option) => option.value);
const files = new Map();
let projectPaths = [];
let ruleFiles = [];
/** The rule file as it was put there, which may be replaced without a question. */
let untouched = "";
let draft = null;
let hasWarned = false;
let work = new AbortController();

function forgetFindings() {
  problems.replaceChildren();
  form.querySelector("[data-error]").hidden = true;
  hasWarned = false;
  start.textContent = "Start run";
}

function putRuleFile(text, name) {
  const isTyped = ruleFile.value.trim() && ruleFile.value !== untouched && ruleFile.value !== text;
  if (isTyped && !confirm(`Replace the rule file that you typed with ${name}?`)) return false;
  ruleFile.value = text;
  untouched = ruleFile.value;
  forgetFindings();
  return true;
}

function offerRuleFiles(found) {
  const again = found.find(({ path }) => path === which.value) ?? found[0];
  ruleFiles = again && putRuleFile(again.text, again.path) ? found : [];
  which.replaceChildren(...ruleFiles.map(({ path }) => new Option(path, path, path === again.path, path === again.path)));
  which.parentElement.hidden = ruleFiles.length < 2;
}

async function add(added) {
  const { isProject, entries, ruleFiles: found } = await asProject(added, ruleFile.value);
  // A folder that is added again must not keep the files that have since been deleted from it.
  const folders = new Set(isProject ? [] : entries.flatMap(([path]) => path.match(/^[^/]+\//) ?? []));
  const outdated = isProject ? projectPaths : [...files.keys()].filter((path) => folders.has(path.match(/^[^/]+\//)?.[0]));
  outdated.forEach((path) => files.delete(path));
  if (isProject) projectPaths = entries.map(([path]) => path);
  // The text in the box is what is saved as main.oxoflow, and a lone rule file needs no second copy.
  const taken = ["main.oxoflow", found.length === 1 && found[0].path];
  entries.filter(([path]) => !taken.includes(path)).forEach(([path, file]) => files.set(path, file));
  if (found.length) offerRuleFiles(found);
  showFiles();
  if (!found.length && added.some(([path]) => /\.oxoflow$/i.test(path)) && !ruleFile.value.trim()) {
    throw new Error("None of these rule files has a [workflow] table, so none can be run by itself.");
  }
}

function showFiles() {
  const paths = [...files.keys()].sort();
  const remove = (path) => () => files.delete(path) && showFiles();
  const button = (path) => element("button", { type: "button", className: "link", ariaLabel: `Remove ${path}`, onclick: remove(path) }, "✕");
  chosen.replaceChildren(...paths.slice(0, FILES_SHOWN).map((path) => element("li", {}, path, button(path))));
  if (paths.length > FILES_SHOWN) chosen.append(element("li", {}, `and ${paths.length - FILES_SHOWN} more`));
  const own = paths.flatMap((path) => path.match(/^profiles\/([^/]+)\.(?:toml|oxoflow)$/)?.[1] ?? []);
  offerProfiles(profile, [...own, ...serverProfiles]);
  forgetFindings();
}

async function discardDraft() {
  const old = draft;
  draft = null;
  if (old) await request(`${old.api}/draft`, { method: "DELETE", keepalive: true });
}

async function updateDraft({ toml_content, cluster_id, name }, options, signal) {
  await checkUnchanged(files);
  const hasExtraFiles = draft && [...draft.sent.keys()].some((path) => !files.has(path));
  if (hasExtraFiles || draft?.cluster_id !== cluster_id || draft?.name !== name) await discardDraft().catch(refresh);
  signal.throwIfAborted();
  if (!draft) {
    // This is not cut short, since only its answer names the draft that is to be discarded.
    const { run_id } = await call("POST", "/api/runs", { ...options, toml_content, cluster_id, name, draft: true });
    draft = { api: `/api/runs/${run_id}`, cluster_id, name, sent: new Map() };
    if (signal.aborted) await abandon();
    signal.throwIfAborted();
  }
  const { api, sent } = draft;
  const unsent = [...files].filter(([path, file]) => sent.get(path) !== file);
  for (const [index, [path, file]] of unsent.entries()) {
    doing.textContent = `Uploading ${index + 1} of ${unsent.length}: ${path}`;
    await upload(api, path, file, signal);
    sent.set(path, file);
  }
  await upload(api, "main.oxoflow", toml_content, signal);
  return api;
}

async function submit(action) {
  const { signal } = (work = new AbortController());
  const values = valuesOf(form);
  const options = optionsFrom(values);
  const isAsSent = () => JSON.stringify(valuesOf(form)) === JSON.stringify(values);
  try {
    const api = await updateDraft(values, options, signal);
    doing.textContent = values.cluster_id ? "Checking on the cluster…" : "Checking…";
    if (action === "validate" || (!hasWarned && Object.keys(options.config).length)) {
      const { valid, problems: found } = await call("POST", `${api}/validate`, options, signal);
      const isDoubtful = valid && found.some((problem) => isOfConfigValue(problem, options));
      if (action === "validate" || !valid || isDoubtful) {
        if (!isAsSent()) return;
        if ((hasWarned = isDoubtful)) start.textContent = "Start anyway";
        return showProblems(problems, found);
      }
    }
    const { run_id } = await call("POST", `${api}/start`, options, signal);
    draft = null;
    location.assign(`/runs/${run_id}${options.dry_run ? "?tab=logs" : ""}`);
  } finally {
    doing.textContent = "";
  }
}

function abandon() {
  work.abort();
  return attempt(document.getElementById("runs"), discardDraft).then(refresh);
}

form.addEventListener("submit", ({ submitter }) => attempt(form, () => submit(submitter.value)));
form.addEventListener("input", forgetFindings);
dialog.addEventListener("close", abandon);
addEventListener("pagehide", abandon);

for (const picker of drop.querySelectorAll("input")) {
  picker.addEventListener("change", () => attempt(form, () => add(picked(picker))));
}
for (const name of ["dragover", "dragleave", "drop"]) {
  dialog.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    drop.classList.toggle("over", name === "dragover");
    if (name === "drop") attempt(form, async () => add(await dropped(event.dataTransfer)));
  });
}
which.addEventListener("change", () => {
  const { path, text } = ruleFiles[which.selectedIndex];
  if (putRuleFile(text, path)) [...which.options].forEach((option) => (option.defaultSelected = option.value === path));
  else which.value = [...which.options].find((option) => option.defaultSelected).value;
});
document.getElementById("example").addEventListener("click", () =>
  attempt(form, async () => {
    offerRuleFiles([{ path: "the example", text: await request("/static/example.oxoflow") }]);
  }),
);
