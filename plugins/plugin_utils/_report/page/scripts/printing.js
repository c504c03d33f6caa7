// Paper has no folds and no buttons. So while the page is printed, it shows every finding and every row of the table.

// A cause with many different messages lists only the first ones, and then has this link. Returns all of them.
function allOccurrences(link, table) {
  const { cause, checks, shown } = link.dataset;
  const belongs = (finding) => checks.split(" ").includes(finding.check)
    && (shown ? shownStatus(finding) === shown : !finding.waived && finding.status !== "skip");
  const occurrences = (row) => findingsAt(row.place).filter(belongs).map(({ label, message }) => (
    html("div.occurrence", html("b.host", row.link.textContent), label && html("code.quiet", label), message)
  ));
  return html("div.all-occurrences", table.unsorted.filter((row) => row.causes.includes(cause)).map(occurrences));
}

function setUpPrinting(table) {
  let opened = [];
  addEventListener("beforeprint", () => {
    opened = [...document.querySelectorAll("#fleet details:not([open])")];
    for (const each of opened) each.open = true;
    for (const link of document.querySelectorAll(".unlisted")) link.closest("details").after(allOccurrences(link, table));
    table.draw(table.rows.length);
    byId("filter-in-words").hidden = !table.filterInWords;
    byId("filter-in-words").textContent = `The table of nodes is filtered by ${table.filterInWords}: ${byId("matches").value}.`;
  });
  addEventListener("afterprint", () => {
    for (const each of opened) each.open = false;
    for (const each of document.querySelectorAll(".all-occurrences")) each.remove();
    table.draw();
    byId("filter-in-words").hidden = true;
  });
}
