// Display labels for the API's option values.

export const COMBINE_LABELS = {
  sum: "Like all",
  min: "Like any",
  max: "Like each one, strictly",
  mean: "Like a blend of them",
};

export const DISTANCE_LABELS = {
  euclidean: "Straight line (Euclidean)",
  "squared-euclidean": "Straight line, squared",
  manhattan: "Sum of differences (Manhattan)",
};

export const SAMPLE_DESCRIPTION =
  "Seeded crops of the photographs that scikit-image ships, to try things on.";

/** Replaces the API's option names in an advice message by the labels that the page shows. */
export const replaceOptionNames = (message) =>
  message.replace(/set combine to (\w+)/, (_, rule) => `choose “${COMBINE_LABELS[rule]}”`);
