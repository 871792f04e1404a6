// Fetches the page again, and swaps in those parts that have changed.
"use strict";

const PERIOD = 3000;
const PATIENCE = 20000;

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("offline")) throw new Error("this is not the dashboard's answer");
    offline.hidden = true;
    document.title = fresh.title;
    const selection = getSelection();
    for (const part of fresh.querySelectorAll("[data-live]")) {
      const shown = document.getElementById(part.id);
      if (!shown) return document.querySelector("main").replaceWith(fresh.querySelector("main"));
      const inUse = !selection.isCollapsed && selection.containsNode(shown, true); // somebody is copying
      if (!inUse && !shown.isEqualNode(part)) shown.replaceWith(part);
    }
  } catch {
    offline.hidden = false;
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, PERIOD);
}

setTimeout(keepFresh, PERIOD);
