// Makes values from a TypeScript type, so that a test covers all that another package declares.
import ts from "typescript";

/**
 * Values of the type `name` that `file` exports. Together they have each member of every union, and
 * each optional field both present and absent. `valueOf(field)` may give a field's value.
 */
export function samplesOf(file, name, valueOf) {
  const options = {
    strict: true,
    types: [],
    lib: ["lib.es5.d.ts"],
    module: ts.ModuleKind.Preserve,
  };
  const program = ts.createProgram([file], options);
  const checker = program.getTypeChecker();
  const exports = checker.getExportsOfModule(
    checker.getSymbolAtLocation(program.getSourceFile(file)),
  );

  const samples = (type, field) => {
    if (type.isUnion()) return type.types.flatMap((member) => samples(member, field));
    if (type.isLiteral()) return [type.value];
    if (type.flags & ts.TypeFlags.Null) return [null];
    if (type.flags & ts.TypeFlags.Undefined) return [undefined];
    if (valueOf(field) !== undefined) return [valueOf(field)];
    if (type.flags & ts.TypeFlags.BooleanLike) return [checker.typeToString(type) === "true"];
    if (type.flags & (ts.TypeFlags.NumberLike | ts.TypeFlags.BigIntLike)) return [7];
    if (checker.isArrayType(type)) {
      return [...samples(checker.getTypeArguments(type)[0], field).map((one) => [one]), []];
    }
    const isText = (one) => one.flags & (ts.TypeFlags.String | ts.TypeFlags.Unknown);
    if (isText(type) || (type.isIntersection() && type.types.some(isText))) return [`<${field}>`];
    const fields = type.getProperties()
      .map((symbol) => [symbol.name, samples(checker.getTypeOfSymbol(symbol), symbol.name)]);
    const length = Math.max(1, ...fields.map(([, values]) => values.length));
    // Counting back from the end gives the present fields together, and then the absent ones.
    return Array.from(
      { length },
      (_, at) =>
        Object.fromEntries(
          fields.map(([key, values]) => [key, values.at(-1 - at % values.length)]),
        ),
    );
  };
  return samples(checker.getDeclaredTypeOfSymbol(exports.find((one) => one.name === name)), "");
}
