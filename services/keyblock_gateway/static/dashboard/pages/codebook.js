// The codebook, and the settings that it is built with.

import { isFinished, renderLiveJobCard } from "../components/job-card.js";
import { loadInto, renderPageHeading } from "../components/states.js";
import { showToast } from "../components/toast.js";
import { getJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { reloadPage } from "../core/route.js";
import { renderEncoderCard } from "../model/encoder.js";
import { renderPatchGrid } from "../model/patches.js";
import { renderSettingsCard } from "../model/settings.js";

const DESCRIPTION =
  "Every image is cut into blocks, and each block is named after the nearest of these keyblocks. " +
  "Each shows a typical patch and how many blocks it stands for.";

export async function renderCodebookPage(collection, _, signal) {
  const [patchContainer, runningJobs] = [h("div"), h("div.jobs.card")];
  const onDone = () => {
    showToast("The model is up to date.");
    reloadPage();
  };
  const onJob = (job) => runningJobs.append(renderLiveJobCard(job, signal, onDone));
  const { jobs } = await getJson(
    "/jobs",
    { collection: collection.name, limit: collection.open_jobs || 1 },
    signal,
  );
  jobs.filter((job) => ["train", "encoder"].includes(job.kind) && !isFinished(job)).forEach(onJob);
  loadInto(patchContainer, () => renderPatchGrid(collection.name, signal));
  return h(
    "div.column",
    renderPageHeading("Codebook", DESCRIPTION),
    h(
      "div.with-side",
      h(
        "div.stack",
        runningJobs,
        renderSettingsCard(collection, onJob),
        renderEncoderCard(collection, onJob),
      ),
      patchContainer,
    ),
  );
}
