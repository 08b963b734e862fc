// A click on a heading sorts its table, and a second click reverses the order.
// A cell with data-sort is a number. Those without a value stay last in both directions.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const body = heading.closest("table").tBodies[0];
    const order = (first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a.dataset.sort, b.dataset.sort];
      if (x === undefined) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      if (x === "" || y === "") return (x === "") - (y === "");
      return sign * (x - y);
    };

    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    body.append(...[...body.rows].sort(order));
  });
}
