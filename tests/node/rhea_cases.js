// rhea against a broker:  node rhea_cases.js CASE NAME PORT [PORT]
// A line "ASK action" has the test do something to the brokers; it answers on standard input.
const assert = require("node:assert/strict");
const { on, once } = require("node:events");
const rhea = require("rhea");
const WebSocket = require("ws");

const HOST = "127.0.0.1";
const [caseName, name, ...ports] = process.argv.slice(2);
const cases = {};

function connect(options = {}) {
  const container = rhea.create_container(options.id ? { id: options.id } : {});
  return container.connect({ host: HOST, port: ports[0], reconnect: false, ...options });
}

async function send(sender, ...messages) {
  for (const message of messages) {
    if (!sender.sendable()) await once(sender, "sendable");
    const delivery = sender.send({ ...message, delivery_annotations: { hop: 1 } });
    await once(sender, "settled");
    assert.equal(delivery.remote_state.constructor.composite_type, "accepted");
  }
}

function inbox(receiver) {
  const events = on(receiver, "message");
  return async () => (await events.next()).value[0];
}

async function sendAndReceive(connection) {
  const sent = [
    { body: "text 🙂", durable: true, message_id: 7, application_properties: { n: 1, s: "é" } },
    { body: { nested: [1, -2, 0.5, true, null] }, subject: "map", footer: { sum: "1" } },
    { body: "annotated", message_annotations: { "x-opt-a": 1 }, creation_time: new Date(5000) },
    { body: rhea.message.data_section(Buffer.alloc(1_000_000, "abc")), durable: true },
  ];
  await send(connection.open_sender(name), ...sent);
  const next = inbox(connection.open_receiver(name));
  for (const expected of sent) {
    const { message } = await next();
    for (const field in expected) assert.deepEqual(message[field], expected[field]);
  }
}

cases.send_and_receive = () => sendAndReceive(connect({ max_frame_size: 16384 }));

cases.websocket = () => {
  const details = rhea.websocket_connect(WebSocket)(`ws://${HOST}:${ports[1]}`, ["amqp"]);
  return sendAndReceive(connect({ connection_details: details }));
};

cases.a_backlog_longer_than_the_session_window = async () => {
  const connection = connect();
  const sender = connection.open_sender(name);
  let sent = 0;
  sender.on("sendable", () => {
    while (sent < 5000 && sender.sendable()) sender.send({ body: sent++ });
  });
  const accepted = on(sender, "accepted");
  for (let n = 0; n < 5000; n++) await accepted.next();
  const next = inbox(connection.open_receiver({ source: name, credit_window: 10000 }));
  for (let n = 0; n < 5000; n++) assert.equal((await next()).message.body, n);
};

cases.outcomes = async () => {
  const connection = connect();
  await send(connection.open_sender(name), { body: "m", durable: true });
  const next = inbox(connection.open_receiver({ source: name, autoaccept: false }));
  (await next()).delivery.release();
  const released = await next();
  assert.equal(released.message.delivery_count ?? 0, 0);
  released.delivery.modified({ delivery_failed: true });
  const failed = await next();
  assert.equal(failed.message.delivery_count, 1);
  failed.delivery.reject({ condition: "app:bad", description: "no sku" });
  const { message } = await inbox(connection.open_receiver(`dead.${name}`))();
  assert.match(message.application_properties.dlqDeliveryFailureCause, /no sku/);
};

cases.selector_and_drain = async () => {
  const connection = connect();
  const numbered = [1, 2, 3].map((n) => ({ body: n, application_properties: { n } }));
  await send(connection.open_sender(name), ...numbered);
  const source = { address: name, filter: rhea.filter.selector("n <> 2") };
  const receiver = connection.open_receiver({ source, credit_window: 0 });
  const got = [];
  receiver.on("message", ({ message }) => got.push(message.body));
  await once(receiver, "receiver_open");
  receiver.add_credit(10);
  receiver.drain_credit();
  await once(receiver, "receiver_drained");
  assert.deepEqual(got, [1, 3]);
};

cases.durable_subscription = async () => {
  const connection = connect({ id: name });
  const source = { address: `topic://${name}`, durable: 2, expiry_policy: "never" };
  const first = connection.open_receiver({ name: "sub", source });
  await once(first, "receiver_open");
  connection.close();
  await once(connection, "connection_close");
  await send(connect().open_sender(source.address), { body: "kept", durable: true });
  const byNameAlone = connect({ id: name }).open_receiver({ name: "sub" });
  assert.equal((await inbox(byNameAlone)()).message.body, "kept");
};

cases.dynamic_and_anonymous_links = async () => {
  const replies = connect().open_receiver({ source: { dynamic: true } });
  const next = inbox(replies);
  await once(replies, "receiver_open");
  await send(connect().open_sender({}), { to: replies.source.address, body: "pong" });
  assert.equal((await next()).message.body, "pong");
};

// rhea has no transaction API, so this drives its links and its encoder as an application would.
cases.transactions = async () => {
  const { types } = rhea;
  const described = (code, ...fields) =>
    types.described(types.wrap_ulong(code), types.wrap_list(fields));
  const connection = connect();
  await send(connection.open_sender(name), { body: "first" }, { body: "second" });
  const coordinator = connection.open_sender({});
  coordinator.local.attach.target = described(0x30);
  await once(coordinator, "sendable");
  const request = async (body) => {
    const writer = new types.Writer();
    writer.write(body);
    const amqpValue = Buffer.concat([Buffer.from([0, 0x53, 0x77]), writer.toBuffer()]);
    const delivery = coordinator.send(amqpValue, undefined, 0);
    await once(coordinator, "settled");
    return delivery.remote_state;
  };
  const receiver = connection.open_receiver({ source: name, autoaccept: false, credit_window: 0 });
  const next = inbox(receiver);
  const seen = [];
  for (const fail of [true, false]) {
    const id = types.wrap_binary((await request(described(0x31))).value[0].value);
    receiver.add_credit(1);
    const { delivery, message } = await next();
    seen.push([message.body, message.delivery_count ?? 0]);
    delivery.update(true, described(0x34, id, described(0x24)));
    await new Promise(setImmediate); // rhea writes transfers before dispositions of the same tick.
    const outcome = await request(described(0x32, id, fail));
    assert.equal(outcome.constructor.composite_type, "accepted");
  }
  assert.deepEqual(seen, [["first", 0], ["first", 1]]);
  receiver.close();
  assert.equal((await inbox(connection.open_receiver(name))()).message.body, "second");
};

cases.takeover = async () => {
  const TOTAL = 600;
  let attempts = 0;
  const connection = connect({
    reconnect: 50,
    connection_details: () => ({ host: HOST, port: ports[attempts++ % ports.length] }),
  });
  const sender = connection.open_sender(name);
  const inFlight = new Map();
  const unsent = [...Array(TOTAL).keys()];
  let killed = false;
  const pump = () => {
    while (unsent.length && sender.sendable() && inFlight.size < 50) {
      const n = unsent.shift();
      const message = { body: n, durable: true, application_properties: { _AMQ_DUPL_ID: `${n}` } };
      inFlight.set(sender.send(message), n);
    }
  };
  sender.on("sendable", pump);
  sender.on("accepted", ({ delivery }) => {
    inFlight.delete(delivery);
    if (!killed && unsent.length < TOTAL / 2) {
      killed = true;
      ask("kill");
    }
    pump();
  });
  connection.on("disconnected", () => {
    unsent.unshift(...inFlight.values());
    inFlight.clear();
  });
  const next = inbox(connection.open_receiver(name));
  const seen = new Set();
  while (seen.size < TOTAL) {
    const { message } = await next();
    assert.ok(!seen.has(message.body) || message.delivery_count > 0, "a repeat was not flagged");
    seen.add(message.body);
  }
  assert.ok(attempts > 1, "it never reconnected");
};

cases.wrong_login_and_forbidden_destination = async () => {
  const stranger = connect({ username: "app", password: "wrong" });
  stranger.on("disconnected", () => {});
  const [{ error }] = await once(stranger, "connection_error");
  assert.equal(error.condition, "amqp:unauthorized-access");
  const connection = connect({ username: "app", password: "secret" });
  const [{ sender }] = await once(connection.open_sender("payroll"), "sender_error");
  assert.equal(sender.error.condition, "amqp:unauthorized-access");
  await send(connection.open_sender(`orders.${name}`), { body: "allowed" });
};

// Blocks, so that the action falls in the middle of the traffic.
function ask(action) {
  const fs = require("node:fs");
  fs.writeSync(1, `ASK ${action}\n`);
  fs.readSync(0, Buffer.alloc(16));
}

setTimeout(() => assert.fail("the case is stuck"), 120_000);
cases[caseName]().then(() => process.stdout.write("PASS\n", () => process.exit(0)));
