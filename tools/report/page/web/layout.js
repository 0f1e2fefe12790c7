// Lays out one moment's addresses. Each lane is a strip of its mapped ranges in order of address, with the
// gaps between them folded, wrapped into lines. A block that no mapping covers makes a range of its own.

const LINE_HEIGHT = 20,
  LINE_GAP = 3,
  LANE_TITLE_HEIGHT = 24,
  FOLD_PIXELS = 5;

// Gives each lane its ranges and its blocks, in order of address.
function surveyLanes({ device, mapRuns }) {
  const runs = device.mapRuns;
  const lanes = device.lanes.map((_, number) => ({ number, ranges: [], blocks: [], bytes: 0 }));
  for (const run of mapRuns) {
    const group = device.groups[runs.group[run]],
      lane = lanes[group.lane];
    const start = runs.flat[run],
      end = start + Number(runs.extent[run]);
    let range = lane.ranges.at(-1);
    if (!range || start > range.end) lane.ranges.push((range = { start, end: start, run }));
    lane.bytes += Math.max(0, end - range.end);
    range.end = Math.max(range.end, end);
    if (group.state !== MAPPED) lane.blocks.push(run);
  }
  return lanes.filter((lane) => lane.bytes);
}

// Places are bytes along the strip. However many folds there are, they take at most a fifth of it.
function placeOnStrip(lane, runs, width) {
  const fold = Math.min(
    (FOLD_PIXELS * lane.bytes) / (lane.lines * width),
    lane.bytes / 4 / lane.ranges.length,
  );
  let place = 0;
  lane.ranges.forEach((range, i) => {
    range.place = place += i ? Math.min(fold, range.start - lane.ranges[i - 1].end) : 0;
    place += range.end - range.start;
  });
  lane.lineBytes = place / lane.lines;
  lane.starts = new Float64Array(lane.blocks.length);
  lane.ends = new Float64Array(lane.blocks.length);
  lane.reach = new Float64Array(lane.blocks.length); // the furthest end so far, since merged runs may overlap
  for (let i = 0, r = 0, reach = 0; i < lane.blocks.length; i++) {
    const run = lane.blocks[i];
    while (lane.ranges[r + 1]?.start <= runs.flat[run]) r++;
    lane.starts[i] = lane.ranges[r].place + (runs.flat[run] - lane.ranges[r].start);
    lane.ends[i] = lane.starts[i] + Number(runs.extent[run]);
    lane.reach[i] = reach = Math.max(reach, lane.ends[i]);
  }
}

// At a zoom of 1 the lanes fill the height, each with at least a line.
function layOutLanes(state, lanes, width, height, zoom) {
  const bytes = lanes.reduce((sum, lane) => sum + lane.bytes, 0);
  const spare = Math.max(
    0,
    Math.floor((height - lanes.length * LANE_TITLE_HEIGHT) / LINE_HEIGHT) - lanes.length,
  );
  let top = 0,
    bytesSoFar = 0,
    given = 0;
  for (const lane of lanes) {
    const share = Math.round((spare * (bytesSoFar += lane.bytes)) / bytes) - given;
    given += share;
    lane.lines = (1 + share) * zoom;
    lane.top = top + LANE_TITLE_HEIGHT;
    top = lane.top + lane.lines * LINE_HEIGHT;
    placeOnStrip(lane, state.device.mapRuns, width);
  }
  return top;
}

function rangeEnd(range) {
  return range.place + (range.end - range.start);
}

// Both give the first that ends after the place.
function firstRangeFrom(lane, place) {
  return firstPassing(lane.ranges.length, (i) => rangeEnd(lane.ranges[i]) > place);
}

function firstBlockFrom(lane, place) {
  return firstPassing(lane.blocks.length, (i) => lane.reach[i] > place);
}

// What is at a place: a block, a free part of a range, or a fold. Each has its start and end on the strip.
function partAt(lane, place) {
  const block = firstBlockFrom(lane, place);
  if (lane.starts[block] <= place) return blockPart(lane, block);
  const index = Math.min(firstRangeFrom(lane, place), lane.ranges.length - 1),
    range = lane.ranges[index];
  if (index && range.place > place)
    return {
      lane,
      range,
      before: lane.ranges[index - 1],
      start: rangeEnd(lane.ranges[index - 1]),
      end: range.place,
    };
  const start = Math.max(range.place, lane.reach[block - 1] ?? 0);
  return { lane, range, start, end: Math.min(rangeEnd(range), lane.starts[block] ?? Infinity) };
}

function blockPart(lane, block) {
  return { lane, block, run: lane.blocks[block], start: lane.starts[block], end: lane.ends[block] };
}
