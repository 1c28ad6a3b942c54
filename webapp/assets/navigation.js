// Every choice becomes a URL, and the server draws what the URL names.
(() => {
  let refocus = null;

  function go(address) {
    const url = new URL(address, location.href);
    const props = { search: url.search };
    if (url.pathname !== location.pathname) {
      props.pathname = url.pathname;
      scrollTo(0, 0);
    }
    dash_clientside.set_props("url", props);
  }

  function change(values) {
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries({ start: "", unfold: "", ...values })) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    go(`${location.pathname}?${query}`);
  }

  function applyFilters(form) {
    const values = Object.fromEntries(new FormData(form));
    if (values.at.trim()) values.side = "";
    else delete values.at;
    const name = document.activeElement.name;
    refocus = name ? `.filters [name=${name}]` : ".filters [type=submit]";
    change(values);
  }

  function setTheme(theme) {
    document.body.style.colorScheme = theme;
  }

  function switchTheme() {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (localStorage.getItem("theme") || preferred) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", theme);
    setTheme(theme);
  }

  function follow(link) {
    if (link.closest(".diff")) refocus = ".diff .selected a";
    else if (link.closest(".tabs")) refocus = ".tabs [aria-current]";
    go(link.href);
  }

  document.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const button = event.target.closest("[data-action]");
    if (button?.dataset.action === "theme") switchTheme();
    if (button?.dataset.action === "align") {
      refocus = ".switch [aria-pressed=true]";
      change({ align: button.value });
    }
    const link = event.target.closest("a[href^='/runs']") || event.target.closest(".diff tr")?.querySelector("a");
    if (link) {
      event.preventDefault();
      follow(link);
    }
  });

  document.addEventListener("submit", (event) => {
    event.preventDefault();
    applyFilters(event.target);
  });

  document.addEventListener("change", (event) => {
    if (event.target.matches(".filters select")) applyFilters(event.target.form);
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

  window.dash_clientside = Object.assign(window.dash_clientside || {}, {
    tracediff: {
      go,
      openPoint() {
        const at = dash_clientside.callback_context.triggered[0]?.value?.points?.[0]?.customdata;
        if (typeof at === "string") change({ view: "diff", at, side: "" });
      },
      afterDrawing() {
        requestAnimationFrame(() => {
          const headline = document.querySelector(".headline h1");
          document.title = headline ? `${headline.textContent} - tracediff` : "tracediff";
          if (refocus) document.querySelector(refocus)?.focus();
          refocus = null;
        });
      },
    },
  });

  setTheme(localStorage.getItem("theme") || "");
})();
