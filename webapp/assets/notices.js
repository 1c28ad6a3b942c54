// Messages in the page's corner. They stay while the reader moves between pages.
(() => {
  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  const button = (text, onclick) => element("button", { className: "button", onclick }, text);

  // Returns a notice, which shows nothing until it is told what.
  function notice() {
    const box = element("div", { className: "notice" });
    const close = () => box.remove();
    function show(content, buttons = [button("Close", close)]) {
      box.replaceChildren(element("div", {}, ...content), ...buttons);
      if (!box.isConnected) document.getElementById("notices").append(box);
    }
    function fail(messages, retry) {
      const lines = messages.map((message) => element("p", { className: "failure" }, message));
      show(lines, [...(retry ? [button("Retry", retry)] : []), button("Close", close)]);
    }
    return { show, fail, close };
  }

  window.tracediff = Object.assign(window.tracediff || {}, { element, button, notice });
})();
