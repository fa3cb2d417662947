/** Divides a list into runs of at most `maxSize` in all, or of one larger element. */
export const inBatches = <A>(
  list: ReadonlyArray<A>,
  maxSize: number,
  sizeOf: (element: A) => number,
): ReadonlyArray<ReadonlyArray<A>> => {
  const batches: Array<Array<A>> = [];
  let room = -1;
  for (const element of list) {
    const size = sizeOf(element);
    if (size > room) {
      batches.push([]);
      room = maxSize;
    }
    batches.at(-1)?.push(element);
    room -= size;
  }
  return batches;
};
