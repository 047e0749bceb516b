// Usage: node trace_processor.js UI_FOLDER TRACE <QUERIES
//
// Loads a trace into the trace processor of Perfetto's UI, and prints the rows of each query with
// "|" between the cells. An empty line ends a query. The UI runs that engine in a web worker, which
// takes the messages of Perfetto's trace_processor.proto; this stands in for the browser.
'use strict';
const fs = require('fs');
const path = require('path');
const vm = require('vm');

const [folder, trace] = process.argv.slice(2);

function varint(number) {
  return number < 128 ? [number] : [(number % 128) + 128, ...varint(Math.floor(number / 128))];
}

function field(tag, bytes) {
  return Buffer.concat([Buffer.from([...varint(tag * 8 + 2), ...varint(bytes.length)]), bytes]);
}

class Reader {
  constructor(bytes) {
    this.bytes = bytes;
    this.offset = 0;
  }

  get isDone() {
    return this.offset >= this.bytes.length;
  }

  varint() {
    for (let value = 0n, shift = 0n; ; shift += 7n) {
      const byte = this.bytes[this.offset++];
      value |= BigInt(byte & 127) << shift;
      if (byte < 128) return BigInt.asIntN(64, value);
    }
  }

  take(length) {
    return this.bytes.subarray(this.offset, (this.offset += length));
  }
}

// The values of the field with `tag` in each of `messages`.
function values(messages, tag) {
  const found = [];
  for (const reader of messages.map((bytes) => new Reader(bytes))) {
    while (!reader.isDone) {
      const key = Number(reader.varint());
      const length = () => ({ 1: 8, 5: 4 })[key & 7] ?? Number(reader.varint());
      const value = (key & 7) === 0 ? reader.varint() : reader.take(length());
      if (key >> 3 === tag) found.push(value);
    }
  }
  return found;
}

// Starts the engine, and returns a function that calls one of its methods.
async function start() {
  const read = (name) => fs.readFileSync(path.join(folder, name));
  class XMLHttpRequest {
    open(_, name) {
      this.response = new Uint8Array(read(name));
    }

    send() {}
  }
  Object.assign(globalThis, { self: globalThis, WorkerGlobalScope: class {}, XMLHttpRequest });
  globalThis.location = { href: '' };
  // The engine refuses to run where it sees node's `process`.
  vm.runInThisContext(`(function (process) {${read('engine_bundle.js')}\n})()`);
  await new Promise(setImmediate);
  const replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  globalThis.onmessage({ data: port });
  return (method, argument = Buffer.alloc(0)) => {
    port.onmessage({ data: field(1, Buffer.concat([Buffer.from([2 * 8, method]), argument])) });
    return values([Buffer.concat(replies.splice(0))], 1);
  };
}

function succeed(results, errorTag) {
  const error = values(results, errorTag).join('');
  if (error) throw new Error(error);
  return results;
}

function cellsOf(batch) {
  const packed = (tag) => Buffer.concat(values([batch], tag));
  const [integers, floats] = [new Reader(packed(2)), new Reader(packed(3))];
  const strings = packed(5).toString().split('\0');
  const next = {
    1: () => 'NULL',
    2: () => integers.varint(),
    3: () => floats.take(8).readDoubleLE(),
    4: () => strings.shift(),
  };
  return [...packed(1)].map((type) => next[type]());
}

start().then((call) => {
  const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
  succeed(values(call(APPEND, field(101, fs.readFileSync(trace))), 201), 2);
  succeed(values(call(FINALIZE), 212), 1);
  for (const query of fs.readFileSync(0, 'utf8').trim().split(/\n\n+/)) {
    const results = succeed(values(call(QUERY, field(103, field(1, Buffer.from(query)))), 203), 2);
    const width = values(results, 1).length;
    const cells = values(results, 3).flatMap(cellsOf);
    while (cells.length) console.log(cells.splice(0, width).join('|'));
  }
});
