// Export the labels: download a table, write XMP sidecars, or sort the files into directories.

import { createButton, createElement, openDialog, pageData } from "shared/dom.js";
import { formatCount } from "shared/format.js";
import { RequestError, postJson } from "review/api-client.js";
import { enqueueTask, refreshState } from "review/state.js";
import { showStatus } from "review/status.js";

const TABLE_FORMATS = { csv: "CSV", jsonl: "JSON Lines", parquet: "Parquet" };

/** Open the dialog that offers each kind of export. */
export function showExportDialog() {
  const createExportButton = (text, runExport) => createButton(text, () => {
    dialog.close();
    showStatus("Exporting…");
    return enqueueTask(runExport);
  });
  const tableButtons = Object.entries(TABLE_FORMATS).map(([suffix, name]) => createExportButton(name, () => downloadTable(suffix)));
  const dialog = openDialog("Export",
    createElement("p", {}, "Download a table, with a row for each file."),
    createElement("div", { className: "row" }, tableButtons),
    createElement("p", {},
      "Or write the labels as keywords for a photo library, in a sidecar beside each file. ",
      "Unsure labels are left out, and your own keywords stay."),
    createElement("div", { className: "row" }, createExportButton("Write XMP sidecars", writeSidecars)),
    createElement("p", {},
      `Or ${pageData.link ? "link" : "copy"} the files into a directory for each label, in `,
      createElement("b", {}, pageData.folder),
      ". The originals stay as they are."),
    createElement("div", { className: "row" },
      createExportButton("Sort into directories", sortIntoDirectories),
      createButton("Cancel", () => dialog.close())));
}

async function downloadTable(suffix) {
  const { content, skipped } = await requestExport("table", { suffix });
  const href = URL.createObjectURL(new Blob([Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))]));
  createElement("a", { href, download: `labels.${suffix}` }).click();
  await reportExport(`Sent labels.${suffix} to your downloads`, skipped);
}

async function writeSidecars() {
  const { writtenCount, skipped } = await requestExport("sidecars");
  await reportExport(`Wrote ${formatCount(writtenCount, "sidecar")}`, skipped);
}

async function sortIntoDirectories() {
  const { skipped } = await requestExport("tree");
  await reportExport(`Sorted into ${pageData.folder}`, skipped);
}

const requestExport = (route, body) => postJson(route, body).catch((error) => {
  throw new RequestError(`The export failed. ${error.message}`);
});

async function reportExport(summary, skipped) {
  await refreshState();  // The export includes other processes' corrections.
  const errors = Object.entries(skipped).map(([path, message]) => `${path}: ${message}`);
  if (errors.length) throw new RequestError(`${summary}, with no label for ${formatCount(errors.length, "file")}. ${errors.join(" ")}`);
  showStatus(`✓ ${summary}.`, "good");
}
