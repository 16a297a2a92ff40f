import { attempt, call, finding } from "./page.js";

document.addEventListener("click", ({ target }) => {
  if (!target.dataset.probe) return;
  const list = target.closest(".cluster").querySelector(".problems");
  attempt(target, async () => {
    list.replaceChildren(finding("idle", "Probing", "Connecting…"));
    const probing = call("POST", `/api/clusters/${target.dataset.probe}/probe`);
    const { checks } = await probing.finally(() => list.replaceChildren());
    list.append(...checks.map(({ ok, name, detail }) => finding(ok ? "good" : "bad", `${ok ? "✓" : "✕"} ${name}`, detail)));
  });
});

// One form serves Add and Edit, and only Edit locks the id. The server decides, since this page's list may be old.
document.querySelector("#cluster form")?.addEventListener("submit", ({ target: form }) => {
  form.dataset.call = `POST /api/clusters?replace=${form.elements.namedItem("id").readOnly}`;
});
