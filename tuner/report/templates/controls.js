// The filter keeps the rows that have exactly what was typed, as a node's name or as their label.
// Where none has, it keeps those that have each of its words.
const filter = document.querySelector("#filter");
const MOST_NAMED = 3;
const plain = (text) => text.toLowerCase().replaceAll("×", "x").replaceAll("→", "->");

const rows = [...document.querySelectorAll("tr[data-label]")].map((element) => {
  const caption = element.querySelector(".nodes");
  const nodes = caption ? JSON.parse(caption.dataset.nodes) : [];
  return { element, caption, nodes, label: element.dataset.label };
});

const choose = (typed) => {
  const exactTests = [(name) => name === typed, (name) => plain(name) === plain(typed.trim())];
  for (const isSought of exactTests) {
    const chosen = rows.filter((row) => isSought(row.label) || row.nodes.some(isSought));
    if (typed && chosen.length) return { chosen, isSought };
  }

  const words = plain(typed).split(/\s+/).filter(Boolean);
  const hasAll = (row) => words.every((word) => [row.label, ...row.nodes].some((name) => plain(name).includes(word)));
  return { chosen: rows.filter(hasAll), isSought: (name) => words.some((word) => plain(name).includes(word)) };
};

const showNodes = (row, isSought) => {
  const sought = row.nodes.filter(isSought);
  const named = sought.length ? sought.slice(0, MOST_NAMED) : row.nodes.slice(0, 1);
  const more = row.nodes.length - named.length;
  row.caption.textContent = named.join(", ") + (more ? ` and ${more} more` : "");
};

const applyFilter = () => {
  const { chosen, isSought } = choose(filter.value);
  for (const row of rows) {
    const id = row.element.dataset.section;
    const followers = id ? document.querySelectorAll(`#${id}, [data-follows="${id}"]`) : [];
    for (const element of [row.element, ...followers]) element.hidden = !chosen.includes(row);
    if (row.caption) showNodes(row, isSought);
  }
  document.querySelector("#shown").textContent = filter.value ? `${chosen.length} of ${rows.length}` : "";
};
filter?.addEventListener("input", applyFilter);

document.addEventListener("click", async (event) => {
  // A link to a problem that is filtered out clears the filter.
  const link = event.target.closest("a[href^='#']");
  if (link && document.querySelector(link.getAttribute("href"))?.hidden) {
    filter.value = "";
    applyFilter();
  }

  // A copy button puts its text on the clipboard, or shows it where the browser forbids that.
  const button = event.target.closest("button[data-copy]");
  if (!button) return;
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), 1500);
  } catch {
    prompt("Copy this:", button.dataset.copy);
  }
});
