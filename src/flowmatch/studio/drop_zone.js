// Uploads a dropped or chosen folder, and keeps each file's place in it. Gradio provides `element`, `props` and `upload`.

const PARCEL_BYTES = 2 ** 25, PARCEL_FILES = 200;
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

// A request for each file would take minutes for a large folder.
function* parcelled(files) {
  let parcel = [], bytes = 0;
  for (const entry of files) {
    parcel.push(entry);
    if ((bytes += entry[1].size) >= PARCEL_BYTES || parcel.length === PARCEL_FILES) {
      yield parcel;
      [parcel, bytes] = [[], 0];
    }
  }
  if (parcel.length) yield parcel;
}

async function send(found) {
  const arrived = (newest = []);
  props.value = "uploading";
  try {
    const files = (await Array.fromAsync(found)).filter(([name]) => !HIDDEN.test(name));
    let done = 0;
    for (const parcel of parcelled(files)) {
      status.textContent = `Uploading: ${done} of ${files.length}`;
      const { path } = await upload(new File(parcel.map(([, file]) => file), "upload"));
      if (newest !== arrived) return;
      arrived.push([path, parcel.map(([name, file]) => [name, file.size])]);
      done += parcel.length;
    }
    const tops = [...new Set(files.map(([name]) => name.split("/")[0]))];
    props.value = JSON.stringify(arrived);
    status.textContent = `Ready: ${tops.slice(0, 3).join(", ")} (${done} file${done === 1 ? "" : "s"})`;
  } catch (error) {
    if (newest !== arrived) return;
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
