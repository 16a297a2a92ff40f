// The server renders and escapes every page. This script calls the API, and swaps in the parts that have changed.

const REFRESH_MS = 2000;
const NAMES_SHOWN = 15;
const PROXY_FAILURES = [502, 503, 504];
const rendered = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
const [offline, trouble, pageProblems] = ["offline", "trouble", "page-problems"].map((id) => document.getElementById(id));

class NoAnswer extends Error {}

const failAs = (failure) => (error) => Promise.reject(error.name === "AbortError" ? error : failure);

/** The text of the answer. */
export async function request(path, options) {
  const response = await fetch(path, options).catch(failAs(new NoAnswer()));
  if (PROXY_FAILURES.includes(response.status)) throw new NoAnswer();
  if (response.ok) return response.text().catch(failAs(new Error("The server's answer broke off. Reload the page to see what was done.")));
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.detail ?? response.statusText), { problems: answer.problems });
}

export async function call(method, path, body, signal) {
  const isRaw = body === undefined || typeof body === "string" || body instanceof Blob;
  const headers = { "Content-Type": isRaw ? "application/octet-stream" : "application/json" };
  const text = await request(path, { method, headers, body: isRaw ? body : JSON.stringify(body), signal });
  return text ? JSON.parse(text) : {};
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function finding(tone, title, text) {
  return element("li", { className: tone }, element("b", {}, title), text);
}

/** What `gridflow validate` found, the errors first. */
export function showProblems(list, found) {
  const show = ({ level, file, rule, key, message }) => {
    const place = [file !== "main.oxoflow" && file, rule && `rule ${rule}`, key].filter(Boolean).join(", ");
    return finding(level === "error" ? "bad" : "stopped", (level === "error" ? "Error" : "Warning") + (place && ` in ${place}`), message);
  };
  found.sort((one, other) => (other.level === "error") - (one.level === "error"));
  list.replaceChildren(...(found.length ? found.map(show) : [finding("good", "✓ Valid", "No problems were found.")]));
  list.scrollIntoView({ block: "nearest" });
}

export function valuesOf(form) {
  const fields = [...form.elements].filter((field) => field.name && field.tagName !== "OUTPUT");
  return Object.fromEntries(fields.map((field) => [field.name, field.type === "checkbox" ? field.checked : field.value]));
}

export function fill(form, values) {
  for (const field of form.elements) {
    if (field.name in values) field[field.type === "checkbox" ? "checked" : "value"] = values[field.name] ?? "";
    if ("fixed" in field.dataset) field.readOnly = field.name in values;
  }
}

/** Runs `work` with the buttons of `source` disabled, and shows what goes wrong beside it. */
export async function attempt(source, work) {
  const notice = source.querySelector("[data-error]") ?? trouble;
  const problems = source.querySelector(".problems") ?? pageProblems;
  const buttons = source.matches("form") ? source.querySelectorAll("button:not([type])") : [source];
  // What was said of an earlier step may no longer hold.
  notice.hidden = trouble.hidden = true;
  [problems, pageProblems].forEach((list) => list.replaceChildren());
  buttons.forEach((button) => (button.disabled = true));
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    if (error.problems && (problems !== pageProblems || notice === trouble)) return showProblems(problems, error.problems);
    const isOffline = error instanceof NoAnswer;
    const undone = source.dataset.undone ?? "this was not done";
    notice.textContent = isOffline ? `The server did not answer, so ${undone}. Try again when it is back.` : error.message;
    notice.toggleAttribute("data-until-answer", isOffline);
    notice.hidden = false;
    notice.scrollIntoView({ block: "nearest" });
  } finally {
    buttons.forEach((button) => (button.disabled = false));
  }
}

function settle(part) {
  const style = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  for (const time of part.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, time.className ? { ...style, second: "2-digit" } : style);
    time.title = new Date(time.dateTime).toLocaleString();
  }
  part.querySelectorAll("[data-follow]").forEach((log) => (log.scrollTop = log.scrollHeight));
}

function swap(old, fresh) {
  const isFollowing = (box) => "follow" in box.dataset && box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
  const places = [...old.querySelectorAll(".scroll")].map((box) => !isFollowing(box) && [box.scrollLeft, box.scrollTop]);
  rendered.set(fresh.id, fresh.outerHTML);
  old.replaceWith(fresh);
  settle(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, index) => places[index] && box.scrollTo(...places[index]));
}

let refreshes = 0;

export async function refresh() {
  const turn = ++refreshes;
  const response = await fetch(location.href).catch(() => null);
  const text = await response?.text().catch(() => undefined);
  offline.hidden = text !== undefined && response.status < 500;
  if (offline.hidden) {
    for (const notice of document.querySelectorAll("[data-until-answer]")) notice.hidden = true;
  }
  if ([401, 403, 404].includes(response?.status) && document.querySelector("[data-live]")) location.reload();
  if (!offline.hidden || !response.ok) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  // A slow answer must not put back what a later one has replaced.
  if (turn !== refreshes) return;
  if (page.body.dataset.user !== document.body.dataset.user) return location.reload();
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old && rendered.get(fresh.id) !== fresh.outerHTML) swap(old, fresh);
  }
  for (const output of document.querySelectorAll("output[data-of]")) {
    if (document.querySelector(`[data-id="${output.dataset.of}"]`)) continue;
    output.textContent = "";
    output.parentElement.hidden = true;
  }
}

async function keepFresh() {
  const isSelecting = !getSelection().isCollapsed;
  const isWanted = !offline.hidden || document.querySelector("[data-active], [data-until-answer]:not([hidden])");
  if (isWanted && !document.hidden && !isSelecting) await refresh().catch(() => {});
  setTimeout(keepFresh, REFRESH_MS);
}

/** The question, after the names of the files that it is about. They are looked up now, since the page may be old. */
async function questionOf({ confirm: question, names: route, namesAre }) {
  const found = route ? await call("GET", route) : { paths: [] };
  const paths = found.paths ?? found.items.map((item) => item.path);
  return paths.length ? withNames(namesAre, paths, found.total ?? paths.length, question) : question;
}

export function withNames(heading, names, total, question) {
  const more = total - NAMES_SHOWN;
  return [heading, ...names.slice(0, NAMES_SHOWN), ...(more > 0 ? [`and ${more} more`] : []), "", question].join("\n");
}

function send(source, body) {
  const { call: route, confirm: question, then, said } = source.dataset;
  attempt(source, async () => {
    if (question && !confirm(await questionOf(source.dataset))) return;
    const answer = await call(...route.split(" "), body);
    if (then) return then === "reload" ? location.reload() : location.assign(then);
    if (said) source.textContent = said;
    source.reset?.();
    for (const output of source.querySelectorAll("output")) {
      output.textContent = answer[output.name];
      output.dataset.of = answer.id;
      output.parentElement.hidden = false;
    }
    source.closest("dialog")?.close();
    await refresh();
  });
}

function bodyOf(form) {
  const values = valuesOf(form);
  if (!form.dataset.options) return values;
  // Without a prefix, a key such as "dataset" would hide the form's own property of that name.
  const options = JSON.parse(form.dataset.options);
  for (const [name, value] of Object.entries(values)) options.config[name.replace("config:", "")] = value;
  return options;
}

function open(button) {
  const dialog = document.getElementById(button.dataset.open);
  const form = dialog.querySelector("form");
  if (form.dataset.call) form.reset();
  form.querySelector("[data-error]").hidden = true;
  fill(form, JSON.parse(button.dataset.fill ?? "{}"));
  dialog.showModal();
}

/** As Esc does, so that a dialog can object in one place. */
export function requestClose(dialog) {
  if (dialog.dispatchEvent(new Event("cancel", { cancelable: true }))) dialog.close();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.open) open(button);
  else if (button?.dataset.call) send(button, button.dataset.body && JSON.parse(button.dataset.body));
  else if (button && "close" in button.dataset) requestClose(button.closest("dialog"));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("[role=search]")) return;
  event.preventDefault();
  if (form.dataset.call) send(form, bodyOf(form));
});

// A browser may keep a page alive for Back, whatever its headers say, and the user may have signed out since.
addEventListener("pagehide", ({ persisted }) => persisted && document.body.replaceChildren());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
document.addEventListener("visibilitychange", () => document.hidden || refresh());

settle(document);
setTimeout(keepFresh, REFRESH_MS);
