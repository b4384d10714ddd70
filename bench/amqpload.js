// Durable messages through rhea, each accepted, received and acknowledged. Prints how many.
//   node amqpload.js PORT SECONDS SIZE PAIRS WINDOW
const rhea = require("rhea");

const [port, seconds, size, pairs, window] = process.argv.slice(2).map(Number);
const deadline = Date.now() + 1000 * seconds;
const body = rhea.message.data_section(Buffer.alloc(size, "x"));
const payload = rhea.message.encode({ durable: true, body });
const totals = { sent: 0, accepted: 0, received: 0 };
const connections = [];

function connect() {
  const options = { host: "127.0.0.1", port, reconnect: false, tcp_no_delay: true };
  connections.push(rhea.create_container().connect(options));
  return connections.at(-1);
}

function finishIfDone() {
  const { sent, accepted, received } = totals;
  if (Date.now() < deadline || accepted < sent || received < sent) return;
  console.log(sent);
  for (const connection of connections.splice(0)) connection.close();
}

for (let pair = 0; pair < pairs; pair++) {
  const queue = `load.${process.pid}`;
  const sender = connect().open_sender(queue);
  let inFlight = 0;
  const pump = () => {
    while (inFlight < window && sender.sendable() && Date.now() < deadline) {
      sender.send(payload, undefined, 0);
      inFlight++;
      totals.sent++;
    }
  };
  sender.on("sendable", pump);
  sender.on("accepted", () => {
    inFlight--;
    totals.accepted++;
    pump();
    finishIfDone();
  });
  connect().open_receiver(queue).on("message", () => {
    totals.received++;
    finishIfDone();
  });
}
