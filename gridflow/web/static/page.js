// The server renders and escapes every page. This script calls the API, and swaps in the parts that have changed.

const REFRESH_MS = 2000;
const NAMES_SHOWN = 15;
const rendered = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));

export async function call(method, path, body) {
  const isRaw = body === undefined || typeof body === "string" || body instanceof Blob;
  const headers = { "Content-Type": isRaw ? "application/octet-stream" : "application/json" };
  const response = await fetch(path, { method, headers, body: isRaw ? body : JSON.stringify(body) });
  const answer = response.status === 204 ? {} : await response.json().catch(() => ({}));
  if (!response.ok) {
    throw Object.assign(new Error(answer.detail ?? response.statusText), { problems: answer.problems });
  }
  return answer;
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function finding(tone, title, text) {
  return element("li", { className: tone }, element("b", {}, title), text);
}

export function valuesOf(form) {
  const fields = [...form.elements].filter((field) => field.name && field.tagName !== "OUTPUT");
  return Object.fromEntries(fields.map((field) => [field.name, field.type === "checkbox" ? field.checked : field.value]));
}

/** Runs `work` with the buttons of `source` disabled, and shows what goes wrong beside it. */
export async function attempt(source, work) {
  const notice = source.querySelector("[data-error]") ?? document.getElementById("trouble");
  const buttons = source.matches("form") ? source.querySelectorAll("button:not([type])") : [source];
  notice.hidden = true;
  buttons.forEach((button) => (button.disabled = true));
  try {
    await work();
  } catch (error) {
    notice.textContent = error.message;
    notice.hidden = false;
    notice.scrollIntoView({ block: "nearest" });
  } finally {
    buttons.forEach((button) => (button.disabled = false));
  }
}

function settle(part) {
  const style = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  for (const time of part.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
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

export async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  document.getElementById("offline").hidden = Boolean(response) && response.status < 500;
  if ([401, 404].includes(response?.status)) location.reload();
  if (!response?.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old && rendered.get(fresh.id) !== fresh.outerHTML) swap(old, fresh);
  }
}

async function keepFresh() {
  const isSelecting = !getSelection().isCollapsed;
  if (document.querySelector("[data-active]") && !document.hidden && !isSelecting) await refresh().catch(() => {});
  setTimeout(keepFresh, REFRESH_MS);
}

/** The question, after the names of the files that it is about. They are looked up now, since the page may be old. */
async function questionOf({ confirm: question, names: route, namesAre }) {
  const found = route ? await call("GET", route) : { paths: [] };
  const paths = found.paths ?? found.items.map((item) => item.path);
  if (!paths.length) return question;
  const more = (found.total ?? paths.length) - NAMES_SHOWN;
  return [namesAre, ...paths.slice(0, NAMES_SHOWN), ...(more > 0 ? [`and ${more} more`] : []), "", question].join("\n");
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
      output.parentElement.hidden = false;
    }
    source.closest("dialog")?.close();
    await refresh();
  });
}

function bodyOf(form) {
  const values = valuesOf(form);
  if (form.dataset.raw) return values[form.dataset.raw];
  if (!form.dataset.options) return values;
  // Without a prefix, a key such as "dataset" would hide the form's own property of that name.
  const options = JSON.parse(form.dataset.options);
  for (const [name, value] of Object.entries(values)) options.config[name.replace("config:", "")] = value;
  return options;
}

async function open(button) {
  const dialog = document.getElementById(button.dataset.open);
  const form = dialog.querySelector("form");
  const values = JSON.parse(button.dataset.fill ?? "{}");
  if (button.dataset.load) {
    const response = await fetch(button.dataset.load);
    values.text = response.ok ? await response.text() : "";
  }
  if (form.dataset.call) form.reset();
  form.querySelector("[data-error]").hidden = true;
  for (const field of form.elements) {
    if (field.name in values) field[field.type === "checkbox" ? "checked" : "value"] = values[field.name] ?? "";
    if ("fixed" in field.dataset) field.readOnly = field.name in values;
  }
  dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.open) open(button);
  else if (button?.dataset.call) send(button, button.dataset.body && JSON.parse(button.dataset.body));
  else if (button && "close" in button.dataset) button.closest("dialog").close();
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.dataset.call) send(form, bodyOf(form));
});

settle(document);
setTimeout(keepFresh, REFRESH_MS);
