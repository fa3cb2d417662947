// @ts-check
// An empty cell draws nothing, so the cells after it would seem to be in earlier columns.

/** @typedef {{ start: number, end: number }} Extent Where a cell's text is, along its line. */

/**
 * Adds a tab for each empty cell of a table.
 * @param {string} text
 * @param {ReadonlyArray<ReadonlyArray<Extent>>} rows The cells of each of its lines.
 */
export function withEmptyCells(text, rows) {
  const lines = text.split("\n");
  if (lines.length !== rows.length) return text;
  /** @type {ReadonlyArray<Extent>} */
  let columns = [];
  return lines.map((line, at) => {
    const [row = [], cells] = [rows[at], line.split("\t")];
    if (row.length === 1 || row.length >= columns.length || cells.length !== row.length) {
      columns = row.length === columns.length ? widened(columns, row) : row;
      return line;
    }
    const places = row.map((cell) => columnOf(cell, columns));
    const gaps = places.map((place, index) => place - (places[index - 1] ?? 0));
    const isAligned = gaps.every((gap, index) => gap >= Math.min(index, 1));
    return isAligned ? cells.map((cell, i) => "\t".repeat(gaps[i] ?? 0) + cell).join("") : line;
  }).join("\n");
}

/**
 * @param {ReadonlyArray<Extent>} columns
 * @param {ReadonlyArray<Extent>} row
 */
const widened = (columns, row) =>
  row.map((cell, at) => {
    const { start, end } = columns[at] ?? cell;
    return { start: Math.min(start, cell.start), end: Math.max(end, cell.end) };
  });

/**
 * A figure that is set right may not reach its heading, which then starts before it.
 * @param {Extent} cell
 * @param {ReadonlyArray<Extent>} columns
 */
function columnOf(cell, columns) {
  const below = columns.findIndex(({ start, end }) => start <= cell.end && cell.start <= end);
  return below === -1 ? columns.findLastIndex(({ start }) => start <= cell.start) : below;
}
