// SPDX-License-Identifier: MIT OR Apache-2.0

// Appended to a flame graph: uses it as a person would, and leaves what it saw in `data-seen` attributes.
(() => {
  const svg = document.documentElement;
  const frames = Array.from(document.querySelectorAll("#frames g"));
  const title = frame => frame.querySelector("title").textContent;
  const click = element => element.dispatchEvent(new MouseEvent("click"));
  const note = text => {
    const element = document.createElementNS(svg.namespaceURI, "desc");
    element.dataset.seen = encodeURIComponent(text);
    svg.append(element);
  };
  const read = frames.find(frame => title(frame).startsWith("vfs_read ("));
  const noteLayout = state => {
    const hidden = frames.filter(frame => getComputedStyle(frame).display === "none");
    note(`${state} ${Math.round(read.querySelector("rect").getBBox().width)} hidden ${hidden.length}`);
  };

  frames.forEach(frame => note(`named ${title(frame)}`));
  note(document.getElementById("search").textContent);
  click(read);
  noteLayout("zoomed");
  click(document.getElementById("reset"));
  noteLayout("reset");
})();
