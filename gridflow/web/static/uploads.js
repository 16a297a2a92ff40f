// Files that the user picks or drops, as [path, file] pairs.

import { call } from "./page.js";

const NOT_SENT = /(^|\/)\.(git|gridflow|gridflow-launch|exit-code|oxo-flow)(\/|$)/;
const HAS_WORKFLOW = /^\s*(\[\s*["']?workflow["']?\s*\]|workflow\s*(=\s*\{|\.))/m;

export function picked(input) {
  const entries = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
  input.value = "";
  return entries.filter(([path]) => !NOT_SENT.test(path));
}

export async function dropped({ items }) {
  const tops = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return (await Promise.all(tops.map(walk))).flat();
}

async function walk(entry) {
  if (NOT_SENT.test(entry.fullPath)) return [];
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    found.push(...(await Promise.all(batch.map(walk))).flat());
  }
  return found;
}

function names(text, path) {
  return ['"', "'", '"./', "'./"].some((start) => text.includes(start + path + start[0]));
}

/**
 * The entries as paths in the run's folder, and the rule files among them that can be run, the likeliest first.
 * A folder with such a rule file at its top is the project itself, so its own name is no part of the paths.
 * A rule file that `current` includes is only an include, and so is one without a [workflow] table.
 */
export async function asProject(entries, current) {
  const near = entries.filter(([path]) => /^(?!profiles\/)([^/]+\/)?[^/]+\.oxoflow$/i.test(path) && !names(current, path));
  const read = await Promise.all(near.map(async ([path, file]) => ({ path, text: await file.text() })));
  const runnable = read.filter(({ text }) => HAS_WORKFLOW.test(text));
  const depth = ({ path }) => path.split("/").length;
  const [top] = (runnable.length || current.trim() ? runnable : read).sort((one, other) => depth(one) - depth(other));
  if (!top) return { isProject: false, entries, ruleFiles: [] };
  const folder = top.path.slice(0, top.path.indexOf("/") + 1);
  const inside = (path) => (path.startsWith(folder) ? path.slice(folder.length) : path);
  const beside = runnable.filter((one) => one.path.startsWith(folder) && depth(one) === depth(top));
  const ruleFiles = beside.map(({ path, text }) => ({ path: inside(path), text }));
  const rank = ({ path }) => (path === "main.oxoflow" ? 0 : ruleFiles.some(({ text }) => names(text, path)) ? 2 : 1);
  return {
    isProject: Boolean(folder),
    entries: entries.map(([path, file]) => [inside(path), file]),
    ruleFiles: ruleFiles.toSorted((one, other) => rank(one) - rank(other) || one.path.localeCompare(other.path)),
  };
}

/** A browser cannot read a file that has changed since it was picked, and would call that a network error. */
export async function checkUnchanged(entries) {
  for (const [path, file] of entries) {
    await (file.size ? file.slice(0, 1) : file).arrayBuffer().catch(() => {
      throw new Error(`${path} has changed on disk since you added it. Add it, or its folder, again.`);
    });
  }
}

export function upload(api, path, content, signal) {
  return call("PUT", `${api}/files?${new URLSearchParams({ path })}`, content, signal);
}
