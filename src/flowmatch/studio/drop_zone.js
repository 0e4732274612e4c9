// Uploads a dropped or chosen folder, and keeps each file's place in it. Gradio provides `element`, `props` and `upload`.

const PARALLEL_UPLOADS = 4;
// Such as .git, but not the marker by which flowmatch tells its own results from data.
const HIDDEN = /\/\.(?!flowmatch-results$)/;
// It lies outside the template, which Gradio draws again whenever the value changes.
const status = Object.assign(document.createElement("p"), { className: "drop-status", role: "status" });
element.after(status);
let newest;

async function* walk(entry) {
  if (entry.isFile) {
    yield [entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail))];
    return;
  }
  const reader = entry.createReader();
  // A reader gives a hundred entries at a time.
  for (let part; (part = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    for (const child of part) yield* walk(child);
  }
}

async function send(found) {
  const arrived = (newest = Object.create(null));
  props.value = "uploading";
  try {
    const files = (await Array.fromAsync(found)).filter(([name]) => !HIDDEN.test(name));
    const queue = files.values();
    let done = 0;
    const work = async () => {
      for (const [name, file] of queue) {
        const { path } = await upload(new File([file], "upload"));
        if (newest !== arrived) return;
        arrived[name] = path;
        status.textContent = `Uploading: ${++done} of ${files.length}`;
      }
    };
    await Promise.all(Array.from({ length: PARALLEL_UPLOADS }, work));
    if (newest !== arrived) return;
    const tops = [...new Set(files.map(([name]) => name.split("/")[0]))];
    props.value = JSON.stringify(arrived);
    status.textContent = `Ready: ${tops.slice(0, 3).join(", ")} (${done} file${done === 1 ? "" : "s"})`;
  } catch (error) {
    if (newest !== arrived) return;
    newest = null;
    props.value = "";
    status.textContent = `The upload failed: ${error.message}`;
  }
}

element.addEventListener("dragover", (event) => event.preventDefault());
element.addEventListener("drop", (event) => {
  event.preventDefault();
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  send((async function* () { for (const entry of entries) yield* walk(entry); })());
});
element.addEventListener("change", ({ target }) => {
  if (target.files.length) send([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
  target.value = "";
});
