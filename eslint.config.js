import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

/** Each folder may import only from those before it. Nothing in `src` imports `testing`. */
const LAYERS = ["domain", "services", "pipeline", "http", "cli"];

const forbidImports = (files, folders) => ({
  files,
  rules: {
    "no-restricted-imports": ["error", {
      patterns: [{
        regex: `^\\.{1,2}/(\\.\\./)*(${folders.join("|")})/`,
        message: `Imports go one way: ${LAYERS.toReversed().join(" → ")}.`,
      }],
    }],
  },
});

export default defineConfig(
  { ignores: ["dist", ".cache"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ["{src,examples,bench,scripts,test}/**/*.{ts,tsx}"],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      // It refuses `Deferred.make<void>()`, which is how Effect spells a signal.
      "@typescript-eslint/no-invalid-void-type": "off",
      "@typescript-eslint/no-unused-vars": ["error", { ignoreRestSiblings: true }],
    },
  },
  {
    files: ["src/**/*.{ts,tsx}"],
    rules: {
      "@typescript-eslint/explicit-module-boundary-types": "error",
      "@typescript-eslint/switch-exhaustiveness-check": ["error", {
        considerDefaultExhaustiveForUnions: true,
      }],
    },
  },
  ...LAYERS.map((layer, i) =>
    forbidImports([`src/${layer}/**`], [...LAYERS.slice(i + 1), "testing"])
  ),
  forbidImports(["src/mod.ts"], ["cli", "testing"]),
  {
    files: ["src/**/*.ts"],
    ignores: ["src/pipeline/{fusion.ts,stages/parse.ts,loop/**}"],
    rules: {
      "no-restricted-syntax": ["error", {
        selector: "ImportSpecifier[imported.name='Channel'], " +
          "ImportDeclaration[source.value='effect/Channel']",
        message: "Write a stage as a step with fusion.ts, or with Stream's operators.",
      }],
    },
  },
  {
    // The page shares the domain's types, which bring Node's with them.
    files: ["src/http/console/browser/**/*.{ts,tsx}"],
    rules: { "no-restricted-globals": ["error", "Buffer", "process", "require"] },
  },
  {
    // Its types are Effect 4's, which only the app in test/real/package.test.ts has.
    files: ["examples/effect_4.ts"],
    extends: [ts.configs.disableTypeChecked],
  },
  {
    // Tests read untyped JSON and need no annotations. A lost promise is still an error.
    files: ["test/**/*.ts"],
    extends: [ts.configs.disableTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/no-floating-promises": "error",
      "@typescript-eslint/await-thenable": "error",
    },
  },
);
