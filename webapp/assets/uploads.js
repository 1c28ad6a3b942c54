// Files stream to the API one by one. Dash's own upload would hold each in memory as base64.
(() => {
  const picker = Object.assign(document.createElement("input"), { type: "file", multiple: true, hidden: true });
  document.body.append(picker);

  function show(...children) {
    document.getElementById("upload-status")?.replaceChildren(...children);
  }

  function element(tag, properties) {
    return Object.assign(document.createElement(tag), properties);
  }

  function request(method, address, body, onProgress) {
    return new Promise((resolve, reject) => {
      const call = Object.assign(new XMLHttpRequest(), { responseType: "json" });
      call.open(method, address);
      call.upload.onprogress = (event) => onProgress?.(event.loaded);
      call.onload = () => resolve(call.response || { error: `the server answered ${call.status}` });
      call.onerror = () => reject(new Error("the dashboard cannot be reached, or the file cannot be read"));
      call.send(body);
    });
  }

  async function upload(files) {
    const limit = Number(document.getElementById("upload-status").dataset.limit);
    const tooLarge = files.find((file) => file.size > limit);
    if (tooLarge) throw new Error(`${tooLarge.name} is over the limit of ${limit / 2 ** 30} GiB`);
    const bar = element("progress", { max: files.reduce((sum, file) => sum + file.size, 1), value: 0 });
    const caption = element("p");
    show(bar, caption);
    const title = files.slice(0, 3).map((file) => file.name).join(", ") + (files.length > 3 ? ", ..." : "");
    const { run, error } = await request("POST", `/api/runs?title=${encodeURIComponent(title)}`);
    if (error) throw new Error(error);
    const problems = [];
    let done = 0;
    let traces = 0;
    for (const [index, file] of files.entries()) {
      caption.textContent = `Uploading ${file.name} (${index + 1} of ${files.length})`;
      const address = `/api/runs/${run}/files/${encodeURIComponent(file.name)}?lenient`;
      const answer = await request("PUT", address, file, (sent) => (bar.value = done + sent));
      done += file.size;
      traces += answer.traces?.length || 0;
      problems.push(...(answer.rejected || [answer.error]));
    }
    if (!traces) {
      await request("DELETE", `/api/runs/${run}`);
      throw new Error(problems.join("; "));
    }
    caption.textContent = "Reading the traces";
    dash_clientside.tracediff.go(`/runs/${run}`);
  }

  function start(files) {
    if (!files.length || !document.getElementById("upload-status")) return;
    upload(files).catch((error) => show(element("p", { className: "failure", textContent: error.message })));
  }

  async function remove(button) {
    if (!confirm(`${button.getAttribute("aria-label")}?`)) return;
    await request("DELETE", `/api/runs/${button.dataset.run}`);
    dash_clientside.set_props("version", { data: `deleted ${button.dataset.run}` });
  }

  picker.addEventListener("change", () => {
    start([...picker.files]);
    picker.value = "";
  });
  document.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    if (button?.dataset.action === "pick") picker.click();
    if (button?.dataset.action === "delete") remove(button);
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      event.preventDefault();
      document.querySelector(".drop")?.classList.toggle("hovered", name === "dragover");
      if (name === "drop") start([...event.dataTransfer.files]);
    });
  }
})();
