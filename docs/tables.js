// Mark each table that is wider than the page, and give its cells their headings, so that style.css makes cards of it.
function fitTables() {
  for (const frame of document.querySelectorAll(".md-typeset__scrollwrap")) {
    frame.removeAttribute("data-cards");
    frame.toggleAttribute("data-cards", frame.scrollWidth > frame.clientWidth + 1);
    const headings = [...frame.querySelectorAll("th")].map((cell) => cell.textContent && `${cell.textContent}: `);
    for (const cell of frame.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
  }
}

addEventListener("load", fitTables);
addEventListener("resize", fitTables);
