// The filter keeps whatever has each of its words in its data-names.
const filter = document.querySelector("#filter");
const applyFilter = () => {
  const plain = (text) => text.toLowerCase().replaceAll("×", "x").replaceAll("→", "->");
  const words = plain(filter.value).split(/\s+/);
  const rows = [...document.querySelectorAll("tr[data-names]")];
  for (const row of rows) {
    row.hidden = !words.every((word) => plain(row.dataset.names).includes(word));
    const section = document.getElementById(row.dataset.section);
    if (section) section.hidden = row.hidden;
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#shown").textContent = filter.value ? `${shown} of ${rows.length}` : "";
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
