const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { languageOptions: { sourceType: "script" }, rules: { eqeqeq: "error", "no-var": "error" } },
  { files: ["core/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["tools/dev/**", "tests/**"],
    languageOptions: { sourceType: "commonjs", globals: globals.node },
  },
];
