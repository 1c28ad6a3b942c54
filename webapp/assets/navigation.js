// Every choice becomes a URL, and the server draws what the URL names.
// A button names its handler in data-action, and a form in data-submit: `tracediff.actions` has them.
(() => {
  const tracediff = (window.tracediff ||= {});
  const actions = (tracediff.actions ||= {});
  const url = (path) => document.body.dataset.prefix + path;

  function go(address) {
    const to = new URL(address, location.href);
    const props = { search: to.search };
    if (to.pathname !== location.pathname) {
      props.pathname = to.pathname;
      scrollTo(0, 0);
    }
    dash_clientside.set_props("url", props);
  }

  function change(values) {
    const query = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(values)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    go(`${location.pathname}?${query}`);
  }

  function setTheme(theme) {
    document.body.style.colorScheme = theme;
  }

  actions.theme = () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (localStorage.getItem("theme") || preferred) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", theme);
    setTheme(theme);
  };

  // On the window, so that a view's own listener comes first and can take the event.
  addEventListener("click", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const button = event.target.closest("[data-action]");
    const link = event.target.closest("a[href]");
    if (button && actions[button.dataset.action]) {
      event.preventDefault();
      actions[button.dataset.action](button);
    } else if (link?.getAttribute("href").startsWith(url("/runs"))) {
      event.preventDefault();
      go(link.href);
    }
  });

  addEventListener("submit", (event) => {
    event.preventDefault();
    actions[event.target.dataset.submit]?.(event.target);
  });

  document.addEventListener("tracediff:drawn", () => {
    const headline = document.querySelector(".headline h1");
    document.title = headline ? `${headline.textContent} - tracediff` : "tracediff";
  });

  Object.assign(tracediff, { url, go, change });
  setTheme(localStorage.getItem("theme") || "");
})();
