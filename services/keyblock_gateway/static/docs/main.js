// Starts Swagger UI on the gateway's OpenAPI document.

const theme = localStorage.getItem("theme");
const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", isDark);

SwaggerUIBundle({
  url: "/api/v1/openapi.json",
  dom_id: "#viewer",
  deepLinking: true,
  defaultModelRendering: "model",
  showExtensions: true, // Each operation's `x-access` is the access level that it requires.
  // By default, Swagger UI sends the document's URL to an online validator.
  validatorUrl: null,
});
