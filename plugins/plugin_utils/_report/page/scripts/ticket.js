// The text to paste into a vendor's ticket.

function ticketSection(node) {
  if (!node.ticket) return null;
  const text = html("pre.card", { id: "ticket" }, node.ticket);
  const button = html("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      button.textContent = "Selected: press Ctrl+C";
    }
  });
  return html("section.ticket", html("h2", "For a vendor ticket", button), text);
}
