// Dots lie closer together than a pointer's target is wide. So the dot that is pointed at is the nearest one,
// and not whichever link is on top.
const REACH_PX = 16;

for (const figure of document.querySelectorAll(".roofline")) {
  const dots = [...figure.querySelectorAll("a")];
  let wasNamed = true; // Whether the dot was named already when the press began.

  const nearest = (event) => {
    const distances = dots.map((dot) => {
      const box = dot.getBoundingClientRect();
      return Math.hypot(box.x + box.width / 2 - event.clientX, box.y + box.height / 2 - event.clientY);
    });
    const least = Math.min(...distances);
    return least <= REACH_PX ? dots[distances.indexOf(least)] : null;
  };
  const pointAt = (chosen) => {
    for (const dot of dots) dot.classList.toggle("pointed", dot === chosen);
    figure.classList.toggle("pointing", Boolean(chosen));
  };

  figure.addEventListener("pointermove", (event) => event.pointerType !== "touch" && pointAt(nearest(event)));
  figure.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && pointAt(null));
  figure.addEventListener("pointerdown", (event) => {
    const dot = nearest(event);
    wasNamed = event.pointerType !== "touch" || Boolean(dot?.classList.contains("pointed"));
    pointAt(dot);
  });

  // A finger's first tap names a dot, and its second follows it. A key, or this code, follows the link itself.
  figure.addEventListener("click", (event) => {
    if (!event.detail) return;
    event.preventDefault();
    event.stopPropagation();
    if (wasNamed) figure.querySelector(".pointed")?.click();
  });
}
