// The diff's filters and keys, and clicks on the pictures.
(() => {
  let refocus = null;
  const change = (values) => tracediff.change({ start: "", unfold: "", ...values });

  function follow(link) {
    if (link.closest(".diff")) refocus = ".diff .selected a";
    tracediff.go(link.href);
  }

  tracediff.actions.align = (button) => change({ align: button.value });

  document.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const link = event.target.closest(".diff tr")?.querySelector("a");
    if (link) {
      event.preventDefault();
      follow(link);
    }
  });

  document.addEventListener("submit", (event) => {
    if (!event.target.matches(".filters")) return;
    const values = Object.fromEntries(new FormData(event.target));
    if (values.at.trim()) values.side = "";
    else delete values.at;
    change(values);
  });

  document.addEventListener("change", (event) => {
    if (event.target.matches(".filters select")) event.target.form.requestSubmit();
  });

  document.addEventListener("keydown", (event) => {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    const rows = [...document.querySelectorAll(".diff .row a")];
    const current = rows.findIndex((row) => row.hasAttribute("aria-current"));
    const link = {
      j: rows[current + 1],
      k: rows[current - 1],
      n: document.querySelector("[data-key=n]"),
      p: document.querySelector("[data-key=p]"),
    }[event.key];
    if (link) follow(link);
  });

  document.addEventListener("tracediff:graph", (event) => {
    event.target.on("plotly_click", ({ points }) => {
      const at = points[0]?.customdata;
      if (typeof at === "string") change({ view: "diff", at, side: "" });
    });
  });

  document.addEventListener("tracediff:drawn", (event) => {
    const isTyping = document.activeElement.matches("input, select");
    if (refocus && event.detail.moved && !isTyping) document.querySelector(refocus)?.focus();
    if (event.detail.moved) refocus = null;
  });
})();
