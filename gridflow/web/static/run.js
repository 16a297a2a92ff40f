// Changing a run that is not going: its rule file, its options and its files.

import { fieldsFrom, isOfConfigValue, offerProfiles, optionsFrom } from "./options.js";
import { attempt, call, fill, refresh, request, requestClose, showProblems, valuesOf, withNames } from "./page.js";
import { asProject, picked, upload } from "./uploads.js";

const api = `/api${location.pathname}`;
const ruleFileText = () => request(`${api}/files?path=main.oxoflow`);

/** A dialog that saves, then checks the run, and stays open while something is wrong. Returns what opens it. */
function editor(id, { load, save, holdsUp }) {
  const dialog = document.getElementById(id);
  const form = dialog.querySelector("form");
  const [problems, status] = [".problems", "[role=status]"].map((selector) => form.querySelector(selector));
  const hint = status.textContent;
  const typed = () => JSON.stringify(valuesOf(form));
  const isUnsaved = () => dialog.open && typed() !== saved;
  let saved;
  const forgetFindings = () => {
    problems.replaceChildren();
    form.querySelector("[data-error]").hidden = true;
    status.textContent = hint;
  };
  form.addEventListener("input", forgetFindings);
  form.addEventListener("submit", () =>
    attempt(form, async () => {
      const sent = typed();
      const result = await save(valuesOf(form));
      saved = sent;
      status.textContent = "Saved. Checking…";
      const { valid, problems: found } = await call("POST", `${api}/validate`).finally(() => {
        status.textContent = isUnsaved() ? hint : "Saved.";
        return refresh();
      });
      if (isUnsaved()) return;
      if (valid && !found.some((problem) => holdsUp(problem, result))) dialog.close();
      else showProblems(problems, found);
    }),
  );
  dialog.addEventListener("cancel", (event) => isUnsaved() && !confirm("Drop the changes that are not saved?") && event.preventDefault());
  // A browser does not let a page refuse its own second Esc.
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !dialog.open) return;
    event.preventDefault();
    requestClose(dialog);
  });
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
  return async (button) => {
    fill(form, await load(form, button));
    saved = typed();
    forgetFindings();
    dialog.showModal();
  };
}

const editors = {
  edit: editor("edit", {
    load: async () => ({ text: await ruleFileText() }),
    save: ({ text }) => upload(api, "main.oxoflow", text),
    holdsUp: () => true,
  }),
  options: editor("options", {
    load: async (form, button) => {
      const { options } = await call("GET", api);
      offerProfiles(form.elements.profile, [...JSON.parse(button.dataset.profiles), ...(options.profile ? [options.profile] : [])]);
      return fieldsFrom(options);
    },
    save: (values) => call("PUT", `${api}/options`, optionsFrom(values)),
    holdsUp: (problem, run) => isOfConfigValue(problem, run.options),
  }),
};

/** Where the picked files go, and what begins the paths that they stand for. A project folder stands for all. */
async function placed(entries, { into, as }, isFolder) {
  if (as) return { entries: [[as, entries[0][1]]] };
  const prefix = into ? `${into}/` : "";
  const top = isFolder && entries.length ? `${prefix}${entries[0][0].split("/")[0]}/` : undefined;
  if (into) return { entries: entries.map(([path, file]) => [prefix + path, file]), top };
  const project = await asProject(entries, await ruleFileText());
  return { entries: withRuleFile(project), top: project.isProject ? "" : top };
}

function withRuleFile(project) {
  const [main] = project.ruleFiles;
  if (!main || main.path === "main.oxoflow") return project.entries;
  const others = project.entries.filter(([path]) => path !== "main.oxoflow");
  return confirm(`Use ${main.path} as the run's rule file?`) ? [...others, ["main.oxoflow", main.text]] : others;
}

/** Left in the run, a file that the user has deleted would still be read by every glob that matches it. */
async function offerToRemove(top, entries) {
  const kept = new Set(["main.oxoflow", ...entries.map(([path]) => path)]);
  const gone = (await call("GET", `${api}/uploads`)).paths.filter((path) => path.startsWith(top) && !kept.has(path));
  const question = withNames("These were uploaded before, and are not in the folder:", gone, gone.length, "Remove them from the run?");
  if (!gone.length || !confirm(question)) return;
  for (const path of gone) await call("DELETE", `${api}/files?${new URLSearchParams({ path })}`);
}

async function addFiles(picker) {
  const said = document.getElementById("uploaded");
  const { entries, top } = await placed(picked(picker), picker.dataset, picker.webkitdirectory);
  let count = 0;
  try {
    if (top !== undefined) await offerToRemove(top, entries);
    for (const [path, content] of entries) {
      said.textContent = `Uploading ${count + 1} of ${entries.length}: ${path}`;
      await upload(api, path, content);
      count++;
    }
  } finally {
    said.textContent = count === 1 && entries.length === 1 ? `Saved ${entries[0][0]}.` : `Saved ${count} of ${entries.length} files.`;
    await refresh();
  }
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-edit]");
  if (button) attempt(button, () => editors[button.dataset.edit](button));
});
document.addEventListener("change", ({ target }) => {
  if (target.matches("input[type=file]") && target.files.length) attempt(target, () => addFiles(target));
});
