// Fetches the page again, and swaps in those parts that have changed.
"use strict";

const PERIOD = 3000;
const PATIENCE = 20000;
const LONGEST_HOLD = 30000; // for somebody who is copying text

let heldSince = null;

function swap(shown, part) {
  const offsets = [...shown.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  shown.replaceWith(part);
  part.querySelectorAll(".scroll").forEach((each, place) => (each.scrollLeft = offsets[place] ?? 0));
}

// True if a part was left as it is, since text in it is selected.
function update(fresh) {
  const selection = getSelection();
  const mayHold = !selection.isCollapsed && Date.now() - (heldSince ?? Date.now()) < LONGEST_HOLD;
  let held = false;
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(part.id);
    if (!shown) {
      swap(document.querySelector("main"), fresh.querySelector("main"));
      return false;
    }
    // "Nothing needs a person" is never held, since it may have become untrue.
    if (mayHold && selection.containsNode(shown, true) && !shown.querySelector(".calm")) held = true;
    else if (!shown.isEqualNode(part)) swap(shown, part);
  }
  return held;
}

async function refresh() {
  let answered = false;
  let held = false;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("offline")) throw new Error("this is not the dashboard's answer");
    answered = true;
    document.title = fresh.title;
    held = update(fresh);
  } catch {
    // The banner says so.
  }
  heldSince = held ? (heldSince ?? Date.now()) : null;
  document.getElementById("held").hidden = !held;
  document.getElementById("offline").hidden = answered;
  document.body.classList.toggle("offline", !answered);
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, PERIOD);
}

setTimeout(keepFresh, PERIOD);
