const js = require("@eslint/js");
const globals = require("globals");

// Task names are other people's bytes, so nothing may parse a string as markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

module.exports = [
  { ignores: ["uplot/"] },
  {
    files: ["*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup],
    },
  },
];
