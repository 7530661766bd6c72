// The card of one example in the example panel.

import { renderIconButton, renderSegmentedControl } from "../components/controls.js";
import { renderIcon } from "../components/icons.js";
import { getThumbnailUrl } from "../components/tile.js";
import { h, setChildren } from "../core/dom.js";
import { formatNumber, getBaseName } from "../core/format.js";
import { renderComplexity, renderHeatMap, renderReconstruction } from "./block-overlays.js";
import { createCropBox, positionElement } from "./crop.js";
import { getExampleLabel } from "./query.js";
import { loadUpload } from "./upload-store.js";

const OVERLAY_RENDERERS = { surprise: renderHeatMap, keyblocks: renderReconstruction };
const INITIAL_CROP = [0.2, 0.2, 0.8, 0.8];
const NO_PREVIEW_MESSAGE = "This browser cannot show the file, but Keyblock can read more formats.";
const MISSING_IMAGE_MESSAGE = "This image is not in the collection any more.";
const MISSING_UPLOAD_MESSAGE =
  "This upload is not stored in this browser, so it is left out. Add the file again.";

async function loadPreview(stage, collection, example) {
  const renderPlaceholder = (text) => h("div.placeholder", renderIcon("image"), h("p", text));
  const file = example.upload && (await loadUpload(example.upload));
  if (example.upload && !file) return stage.replaceWith(renderPlaceholder(MISSING_UPLOAD_MESSAGE));
  const src = file ? URL.createObjectURL(file) : getThumbnailUrl(collection, example.name, 480);
  const image = h("img", { alt: getExampleLabel(example), draggable: "false", src });
  const preview = await image.decode().then(
    () => image,
    () => renderPlaceholder(file ? NO_PREVIEW_MESSAGE : MISSING_IMAGE_MESSAGE),
  );
  stage.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight || 1.5);
  stage.prepend(preview);
  if (file) URL.revokeObjectURL(src);
}

/** The slider is logarithmic, from a quarter to four times. */
function renderWeightSlider(weight, onWeight) {
  const getWeight = () => Math.round(2 ** slider.value * 100) / 100;
  const valueLabel = h("span", `×${formatNumber(weight, 2)}`);
  const slider = h("input", {
    type: "range",
    min: -2,
    max: 2,
    step: 0.5,
    value: Math.log2(weight),
    "aria-label": "Weight",
    "aria-valuetext": valueLabel.textContent,
    oninput: () => (slider.ariaValueText = valueLabel.textContent = `×${formatNumber(getWeight(), 2)}`),
    onchange: () => onWeight(getWeight()),
  });
  return h("div.weight", h("span", "Weight ", valueLabel), slider);
}

/** The card edits `example` in place. Its `update(view, report)` method renders the example's report. */
export function renderExampleCard(example, { collection, bins, onChange, onRemove }) {
  const label = getExampleLabel(example);
  const updateExample = (values) => {
    Object.assign(example, values);
    onChange();
  };
  const [overlay, complexityContainer] = [h("div.overlay"), h("div.example-complexity")];
  const stage = h("div.stage", overlay);
  const cropBox = createCropBox(stage, (crop) => updateExample({ crop }));
  const toggleCrop = () => {
    updateExample({ crop: example.crop ? undefined : INITIAL_CROP });
    cropBox.focus();
  };
  const cropButton = renderIconButton("crop", "Crop", toggleCrop, label);
  const setPolarity = (choice) => updateExample({ negative: choice === "unlike" || undefined });
  const polarityControl = h("div");
  const card = h(
    "li.example.card",
    { "aria-label": label },
    example.text ? h("blockquote", example.text) : h("div.stage-container", stage),
    h(
      "div.body",
      h(
        "div.title",
        h("strong", { title: label }, example.text ? "Text" : getBaseName(label)),
        !example.text && cropButton,
        renderIconButton("close", "Remove", onRemove, label),
      ),
      complexityContainer,
      h(
        "div.spread",
        polarityControl,
        renderWeightSlider(Number(example.weight ?? 1), (weight) => updateExample({ weight })),
      ),
    ),
  );
  setChildren(
    polarityControl,
    renderSegmentedControl(
      "Find images",
      { like: "Like", unlike: "Unlike" },
      example.negative ? "unlike" : "like",
      setPolarity,
    ),
  );
  if (!example.text) loadPreview(stage, collection.name, example);

  let lastResult = {};
  card.update = (view, report) => {
    const crop = String(example.crop);
    if (report) lastResult = { report, crop };
    const currentReport = lastResult.crop === crop ? lastResult.report : null;
    if (!report) cropBox.update(example.crop);
    card.classList.toggle("negative", Boolean(example.negative));
    polarityControl.querySelectorAll("input")[example.negative ? 1 : 0].checked = true;
    cropButton.ariaPressed = Boolean(example.crop);
    positionElement(overlay, example.crop);
    setChildren(
      overlay,
      currentReport?.blocks && OVERLAY_RENDERERS[view]?.(collection, currentReport.blocks),
    );
    complexityContainer.classList.toggle("stale", !currentReport);
    if (report) setChildren(complexityContainer, renderComplexity(report, bins));
  };
  return card;
}
