// Jolokia's own client against a broker named "a": node jolokia.mjs URL METHOD
import assert from "node:assert/strict";
import Jolokia from "@jolokia.js/simple";

const [url, method] = process.argv.slice(2);
const jolokia = new Jolokia({
  url,
  method,
  headers: { Authorization: `Basic ${btoa("root:secret")}` },
});

const BROKER = "org.apache.activemq:type=Broker,brokerName=a";
const OLD_BROKER = "org.apache.activemq:BrokerName=a,Type=Broker";
const name = `${method}/in:box!`;
const spelt = `${method}/in_box!`;
const queue = (part) => `${BROKER},destinationType=Queue,destinationName=${part}`;
const canonical = (part) =>
  `org.apache.activemq:brokerName=a,destinationName=${part},destinationType=Queue,type=Broker`;

assert.equal((await jolokia.version()).info.product, "batonmq");
assert.equal(await jolokia.getAttribute(BROKER, "Slave"), false);
assert.equal(await jolokia.getAttribute(OLD_BROKER, "BrokerName"), "a");
assert.match(await jolokia.getAttribute(BROKER, "TransportConnectors", "openwire"), /^tcp:/);
assert.equal(await jolokia.getAttribute(`${BROKER},service=Health`, "CurrentStatus"), "Good");

await jolokia.execute(BROKER, "addQueue(java.lang.String)", name);
const ids = [];
for (const body of ["one", "two / 2", "three", "four"]) {
  ids.push(await jolokia.execute(queue(spelt), "sendTextMessage(java.lang.String)", body));
}
assert.deepEqual(await jolokia.getAttribute(queue(spelt), ["Name", "QueueSize"]), {
  Name: name,
  QueueSize: 4,
});
const old = `org.apache.activemq:BrokerName=a,Type=Queue,Destination=${spelt}`;
assert.equal(await jolokia.getAttribute(old, "EnqueueCount"), 4);
assert.deepEqual(await jolokia.search(queue(`${method}*`)), [canonical(spelt)]);
assert.deepEqual(await jolokia.getAttribute(queue(`${method}*`), "QueueSize"), {
  [canonical(spelt)]: { QueueSize: 4 },
});
assert.ok(
  (await jolokia.getAttribute(BROKER, "Queues")).some(
    ({ objectName }) => objectName === canonical(spelt),
  ),
);

const browsed = await jolokia.execute(queue(spelt), "browse()");
assert.deepEqual(
  browsed.map((message) => message.Text),
  ["one", "two / 2", "three", "four"],
);
assert.equal((await jolokia.execute(queue(spelt), "getMessage", ids[1])).Text, "two / 2");
assert.equal(await jolokia.execute(queue(spelt), "removeMessage", ids[0]), true);
assert.equal(await jolokia.execute(queue(spelt), "removeMessage", ids[0]), false);
assert.equal(
  await jolokia.execute(
    queue(spelt),
    "moveMatchingMessagesTo",
    "JMSPriority = 4",
    `to.${method}`,
    2,
  ),
  2,
);
await jolokia.execute(queue(spelt), "purge");

const bulk = await jolokia.request(
  [
    { type: "read", mbean: queue(spelt), attribute: "QueueSize" },
    { type: "read", mbean: queue(`to.${method}`), attribute: "QueueSize" },
    { type: "read", mbean: queue("absent") },
    { type: "read", mbean: BROKER, attribute: "Absent" },
  ],
  { method: "post" },
);
assert.deepEqual(
  bulk.map((reply) => [reply.status, reply.value ?? reply.error_type]),
  [
    [200, 0],
    [200, 2],
    [404, "javax.management.InstanceNotFoundException"],
    [404, "javax.management.AttributeNotFoundException"],
  ],
);

const listed = (await jolokia.list())["org.apache.activemq"];
assert.equal(listed["brokerName=a,type=Broker"].attr.Slave.type, "boolean");
assert.equal(listed[canonical(spelt).split(":")[1]].op.browse.length, 2);
assert.ok("addQueue" in (await jolokia.list("org.apache.activemq/brokerName=a,type=Broker/op")));

await jolokia.execute(BROKER, "removeQueue", name);
assert.deepEqual(await jolokia.search(queue(`${method}*`)), []);
