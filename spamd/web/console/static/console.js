// Every page works without this script. It adds the viewer's time zone, "select all" and keys.

const { prefix, reloadable } = document.body.dataset;
const zoneCookie = `spamd_time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
const hasZoneCookie = () => document.cookie.split("; ").includes(zoneCookie);
if (!hasZoneCookie()) {
  document.cookie = `${zoneCookie}; path=${prefix || "/"}; max-age=31536000; samesite=lax`;
  if (hasZoneCookie() && reloadable) location.reload();
}

document.querySelector("[data-select-all]")?.addEventListener("change", ({ target }) => {
  for (const box of target.form.querySelectorAll("[name=row]")) box.checked = target.checked;
});

// The Review page. After an action, the focus returns to the same index, which is the next item.
const items = [...document.querySelectorAll("[data-item]")];
const getFocusedIndex = () => items.indexOf(document.activeElement.closest("[data-item]"));
const focusItem = (index) => items[Math.max(0, Math.min(index, items.length - 1))].focus();
const indexKey = `index:${location.pathname}`;
if (items.length) {
  focusItem(Number(sessionStorage.getItem(indexKey)));
  sessionStorage.removeItem(indexKey);
  document.addEventListener("submit", () => sessionStorage.setItem(indexKey, getFocusedIndex()));
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const index = getFocusedIndex();
  const step = { j: 1, k: -1 }[event.key];
  if (step && items.length) return focusItem(index + step);
  if (event.repeat || !document.querySelector("[data-keyboard]")) return;
  const selector = `[aria-keyshortcuts="${CSS.escape(event.key)}"]`;
  const pageControl = document.querySelector(`${selector}:not([data-item] *)`);
  (items[index]?.querySelector(selector) ?? pageControl)?.click();
});
