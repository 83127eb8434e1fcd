// Adds up V8's records. Node's own sum gives a block the count of its function, unless every record
// happens to list that block.
'use strict';

const keyOf = ({ startOffset, endOffset }) => `${startOffset}-${endOffset}`;
const contains = (outer, inner) => outer.startOffset <= inner.startOffset && inner.endOffset <= outer.endOffset;

// Each list is one function's ranges in one record, with the inner ones last.
function sumOf(lists) {
  const countIn = (span) => lists.reduce((sum, list) => sum + list.findLast((each) => contains(each, span)).count, 0);
  const spans = new Map(lists.flat().map((span) => [keyOf(span), span]));
  const ranges = [...spans.values()].map((span) => ({ ...span, count: countIn(span) }));
  // Two records may each leave out a different stretch, and both leave out where those overlap.
  const unrun = [...spans.values()].filter(({ count }) => !count);
  for (const first of unrun) {
    for (const { startOffset, endOffset } of unrun) {
      const overlap = { startOffset, endOffset: first.endOffset, count: 0 };
      const isPartial = first.startOffset < startOffset && startOffset < first.endOffset && first.endOffset < endOffset;
      if (isPartial && !spans.has(keyOf(overlap)) && !countIn(overlap)) ranges.push(overlap);
      if (isPartial) spans.set(keyOf(overlap), overlap);
    }
  }
  return ranges.sort((a, b) => a.startOffset - b.startOffset || b.endOffset - a.endOffset);
}

module.exports = function merge(records) {
  const scripts = new Map();
  const maps = {};
  for (const record of records) {
    Object.assign(maps, record['source-map-cache']);
    for (const { url, functions } of record.result) {
      const known = scripts.get(url) ?? scripts.set(url, new Map()).get(url);
      for (const { functionName, isBlockCoverage, ranges } of functions) {
        const key = `${keyOf(ranges[0])} ${functionName}`;
        const sum = known.get(key) ?? known.set(key, { functionName, isBlockCoverage, lists: [] }).get(key);
        sum.isBlockCoverage ||= isBlockCoverage;
        sum.lists.push(ranges);
      }
    }
  }
  const summed = ({ lists, ...rest }) => ({ ...rest, ranges: sumOf(lists) });
  const inOrder = ({ ranges: [a] }, { ranges: [b] }) => a.startOffset - b.startOffset || b.endOffset - a.endOffset;
  const result = [...scripts].map(([url, known]) => ({ scriptId: '0', url, functions: [...known.values()].map(summed).sort(inOrder) }));
  return { result, 'source-map-cache': maps };
};
