// Deleting the copies that a duplicates job found. The server checks again that each is still a copy.

import { getJobPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { renderCheckbox } from "./controls.js";
import { confirmDeletion, postNames } from "./selection.js";
import { showToast } from "./toast.js";

export const formatConflict = ({ name, field, value, kept_value: keptValue }) =>
  `${name} has ${field} “${value}”, but the image to keep has ${keptValue ? `“${keptValue}”` : "none"}.`;

/** Resolves to the images that the server skipped, or to null if the user cancels. */
export async function confirmCopyRemoval(collection, jobId, names, groups) {
  const selected = new Set(names);
  const conflicts = groups.flatMap((group) => group.conflicts).filter(({ name }) => selected.has(name));
  const content = [
    h("p", "Their fields are carried over to the images that are kept."),
    conflicts.length > 0 &&
      renderCheckbox(
        `Discard ${formatCount(conflicts.length, "conflicting value")}`,
        { name: "discard" },
        "Otherwise the images that have them are not deleted.",
      ),
  ];
  let responses;
  const removeCopies = async (values) => {
    const options = { discard_conflicts: values.has("discard") };
    responses = await postNames(getJobPath(jobId, "/duplicates/remove"), [...names], options);
    const removedCount = responses.reduce((total, { removed }) => total + removed, 0);
    if (removedCount) showToast(`Deleted ${formatCount(removedCount, "image")}.`);
  };
  const isConfirmed = await confirmDeletion(collection, names, removeCopies, content);
  return isConfirmed ? responses.flatMap((response) => response.skipped) : null;
}
