// Preloaded into a Node command that has several items at once, so that each of its calls names its own item.
// Code works for an item from the moment when it parses that item's line, or reads one of that item's fields.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const { ClientRequest } = require("node:http");

const ITEM_HEADER = "x-upslope-item";
const current = new AsyncLocalStorage();
// The item that the code has last handled without yielding to the event loop.
let inHand = null;

function enter(id) {
  if (inHand === null) queueMicrotask(() => (inHand = null));
  inHand = id;
  current.enterWith(id);
}

function watchField(item, name, id) {
  let value = item[name];
  Object.defineProperty(item, name, {
    enumerable: true,
    configurable: true,
    get() {
      // Code that reads several items at once is making a batch of them, and its calls are no one item's.
      enter(inHand === null || inHand === id ? id : "");
      return value;
    },
    set(newValue) {
      value = newValue;
    },
  });
}

const parse = JSON.parse;
JSON.parse = function (text, reviver) {
  const message = parse(text, reviver);
  if (typeof text === "string" && text.startsWith('{"id": "') && message.item?.constructor === Object) {
    for (const name of Object.keys(message.item)) watchField(message.item, name, message.id);
    enter(message.id);
  }
  return message;
};

// The built-in fetch, and undici as a package.
subscribe("undici:request:create", ({ request }) => {
  const id = current.getStore();
  if (id && !String(request.headers).toLowerCase().includes(ITEM_HEADER)) request.addHeader(ITEM_HEADER, id);
});

for (const method of ["write", "end", "flushHeaders"]) {
  const original = ClientRequest.prototype[method];
  ClientRequest.prototype[method] = function (...parts) {
    const id = current.getStore();
    if (id && !this.headersSent && !this.hasHeader(ITEM_HEADER)) this.setHeader(ITEM_HEADER, id);
    return original.apply(this, parts);
  };
}
