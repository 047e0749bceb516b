// SPDX-License-Identifier: MIT OR Apache-2.0

// Click a box to zoom. Search, or press /, to mark names. ?search=TEXT does that at the start.
"use strict";
const WIDTH = 1200, MARGIN = 10, CHARACTER_WIDTH = 6.7, SLACK = 3e-7;
const [reset, search, statusLine] = ["reset", "search", "status"].map(id => document.getElementById(id));
const legend = statusLine.textContent;
const boxes = Array.from(document.querySelectorAll("#frames g"), group => {
  const [title, rect, text] = group.children, details = title.textContent;
  const [start, share] = group.dataset.at.split(" ").map(Number);
  const name = details.slice(0, details.lastIndexOf(" ("));
  return { group, rect, text, details, name, start, share, y: Number(rect.getAttribute("y")) };
});

function zoom(to) {
  for (const box of boxes) {
    const within = (a, b) => a.start > b.start - SLACK && a.start + a.share < b.start + b.share + SLACK;
    const isAbove = box.y > to.y && within(to, box);
    const isShown = isAbove || (box.y <= to.y && within(box, to));
    box.group.classList.toggle("hidden", !isShown);
    box.group.classList.toggle("above", isAbove);
    if (!isShown) continue;
    const full = WIDTH - 2 * MARGIN;
    const x = MARGIN + (isAbove ? 0 : (box.start - to.start) / to.share * full);
    const width = isAbove ? full : box.share / to.share * full;
    const room = Math.floor((width - 4) / CHARACTER_WIDTH);
    box.rect.setAttribute("x", x);
    box.rect.setAttribute("width", width);
    box.text.setAttribute("x", x + 3);
    box.text.textContent = box.name.length <= room ? box.name : room < 3 ? "" : box.name.slice(0, room - 1) + "…";
  }
  reset.classList.toggle("hidden", to === boxes[0]);
}

function find(part) {
  // Boxes come from left to right, each before those on top of it.
  let share = 0, end = 0;
  for (const box of boxes.slice(1)) {
    const isFound = Boolean(part) && box.name.includes(part);
    box.group.classList.toggle("found", isFound);
    if (isFound && box.start > end - SLACK) {
      share += box.share;
      end = box.start + box.share;
    }
  }
  search.textContent = part ? `Search: ${part} (${(share * 100).toFixed(1)}%)` : "Search";
}

for (const box of boxes) {
  box.group.onclick = () => zoom(box);
  box.group.onmouseenter = () => statusLine.textContent = box.details;
  box.group.onmouseleave = () => statusLine.textContent = legend;
}
reset.onclick = () => zoom(boxes[0]);
search.onclick = () => find(prompt("Part of a function's name"));
search.classList.remove("hidden");
addEventListener("keydown", event => {
  if (event.key === "Escape") reset.onclick();
  if (event.key === "/") {
    event.preventDefault();
    search.onclick();
  }
});
find(new URLSearchParams(location.search).get("search"));
