// The picture of this group, its store, and the groups that it has bridges to.

import { masterLink } from "./api.js";
import { svg } from "./dom.js";
import { brief, count, shortened } from "./words.js";

const BOX = { width: 168, height: 72 };
const GAP = 20;
const GROUP_HEIGHT = 236;
const BRIDGE_LENGTH = 118;
const MIN_WIDTH = 720;
const MAX_GROUPS = 24;

const STORES = {
  directory: "Shared directory",
  database: "Shared database",
  replicated: "Replicated journal",
};
const LOCKS = {
  file: "file lock",
  database: "database lease",
  etcd: "etcd lease",
  peer: "no arbiter",
};

export function picture(overview) {
  const members = membersOf(overview);
  const columns = columnsOf(overview.status);
  const ownWidth = members.length * (BOX.width + GAP) + GAP;
  const width = ownWidth + columns.length * (BRIDGE_LENGTH + BOX.width);
  const height = Math.max(
    GROUP_HEIGHT,
    ...columns.map((column) => column.length * (BOX.height + GAP)),
  );
  const own = overview.status.network.find((group) => group.own);
  const places = new Map([[own?.group, { x: 0, y: height / 2, width: ownWidth, column: 0 }]]);
  columns.forEach((groups, column) =>
    groups.forEach(({ group }, row) => {
      const x = ownWidth + BRIDGE_LENGTH + column * (BRIDGE_LENGTH + BOX.width);
      const y = height / 2 + (row - (groups.length - 1) / 2) * (BOX.height + GAP);
      places.set(group, { x, y, width: BOX.width, column: column + 1 });
    }),
  );
  const margin = Math.max((MIN_WIDTH - width) / 2, 2);
  return svg(
    "svg.picture",
    {
      viewBox: `${-margin} -2 ${width + 2 * margin} ${height + 4}`,
      role: "group",
      "aria-label": "Brokers and bridges",
    },
    bridges(overview.status, places),
    svg(
      "g",
      { transform: `translate(0 ${(height - GROUP_HEIGHT) / 2})` },
      ownGroup(overview, members, ownWidth),
    ),
    columns.flat().map((group) => otherGroup(group, overview.status, places.get(group.group))),
  );
}

/** Brokers that share a store know of each other only through its lock. */
function membersOf({ status, standby_ready }) {
  const { master, replication } = status;
  const isMaster = status.role === "master";
  const members = [
    master
      ? {
          name: master.name,
          role: "Master",
          note: isMaster ? "this broker" : master.admin,
          tone: "master",
          link: !isMaster && masterLink(master),
        }
      : { name: "No master", role: "Not serving", note: "clients are waiting", tone: "bad" },
  ];
  if (!isMaster) {
    const note = `this broker · lag ${brief(status.lag)}`;
    members.push({
      name: status.name,
      role: status.ready ? "Standby, ready" : "Not ready",
      note,
      tone: status.ready ? "good" : "warn",
    });
  }
  const peers = [...(replication?.peers ?? [])];
  const mastersPlace = isMaster
    ? -1
    : peers.findIndex((peer) => peer.name && peer.name === master?.name);
  if (mastersPlace >= 0) peers.splice(mastersPlace, 1);
  for (const peer of peers) {
    const inSync = replication.in_sync?.includes(peer.name);
    const [role, tone] = peer.trouble
      ? ["Unreachable", "absent"]
      : inSync
        ? ["Standby, in sync", "good"]
        : isMaster
          ? ["Catching up", "warn"]
          : ["Standby", ""];
    members.push({ name: peer.name ?? "Peer", role, note: peer.address, tone });
  }
  if (isMaster && !replication) {
    const lacking = standby_ready === null ? "Not known" : "None ready";
    members.push(
      standby_ready
        ? { name: "Standby", role: "Ready", note: "can take over now", tone: "good" }
        : { name: "Standby", role: lacking, note: "start one on this store", tone: "absent" },
    );
  }
  return members;
}

function ownGroup({ status, store_kind, lock_kind }, members, width) {
  const left = (place) => GAP + place * (BOX.width + GAP);
  const [top, storeTop, middle] = [40, 166, width / 2];
  const wires = members.map(({ tone }, place) => {
    const [from, to] = [
      left(place) + BOX.width / 2,
      middle + 36 * (place - (members.length - 1) / 2),
    ];
    const d = `M${from} ${top + BOX.height}C${from} 146 ${to} 132 ${to} ${storeTop}`;
    return svg(`path.wire.${tone}`, { d });
  });
  return [
    svg("rect.group", { width, height: GROUP_HEIGHT, rx: 16 }),
    svg("text.caption", { x: GAP, y: 26 }, `This group · epoch ${status.epoch}`),
    wires,
    members.map((member, place) => box(member, left(place), top)),
    svg(
      `g.store.${status.store.trouble || status.store.full ? "bad" : ""}`,
      svg("rect", { x: middle - 110, y: storeTop, width: 220, height: 50, rx: 25 }),
      svg("text.name", { x: middle, y: storeTop + 22 }, STORES[store_kind]),
      svg("text.note", { x: middle, y: storeTop + 38 }, LOCKS[lock_kind] ?? lock_kind),
    ),
  ];
}

function box({ name, role, note, tone, link }, x, y) {
  const node = svg(
    `g.box.${tone}`,
    { transform: `translate(${x} ${y})` },
    svg("title", `${name}: ${role}, ${note}`),
    svg("rect", { ...BOX, rx: 12 }),
    svg("text.name", { x: 14, y: 24 }, shortened(name, 17)),
    svg("circle", { cx: 18, cy: 39, r: 4 }),
    svg("text.role", { x: 28, y: 43 }, role),
    svg("text.note", { x: 14, y: 60 }, shortened(note, 25)),
  );
  return link ? svg("a", { href: link }, node) : node;
}

/** The other groups, by how many bridges away they are. */
function columnsOf({ network, bridges }) {
  const unheard = bridges.filter((bridge) => !network.some(({ group }) => group === bridge.group));
  let rest = [
    ...network.filter((group) => !group.own),
    ...unheard.map((bridge) => ({ ...bridge, sends_to: [] })),
  ];
  rest = rest.slice(0, MAX_GROUPS);
  const sends = (from, to) => from.sends_to.some((edge) => edge.group === to.group);
  const columns = [];
  let reached = network.filter((group) => group.own);
  while (rest.length) {
    const isNext = (group) =>
      reached.some((near) => sends(near, group) || sends(group, near)) ||
      (!columns.length &&
        bridges.some((bridge) => bridge.group === group.group && bridge.connected));
    reached = rest.some(isNext) ? rest.filter(isNext) : rest;
    rest = rest.filter((group) => !reached.includes(group));
    columns.push(reached);
  }
  return columns;
}

function otherGroup({ group, broker }, status, { x, y }) {
  const bridge = status.bridges.find((each) => each.group === group);
  const reachable = status.network.some((from) =>
    from.sends_to.some((edge) => edge.group === group && edge.up),
  );
  const [role, tone] = bridge?.connected
    ? ["Bridged", "good"]
    : reachable
      ? ["Further off", ""]
      : ["Bridge down", "bad"];
  const waiting = bridge ? bridge.held + bridge.in_doubt : 0;
  const note =
    waiting && !bridge.connected
      ? `${count(waiting)} waiting for it`
      : (bridge?.address ?? `group ${group.slice(0, 8)}`);
  return box({ name: broker || group, role, note, tone }, x, y - BOX.height / 2);
}

function bridges({ network, bridges }, places) {
  const own = network.find((group) => group.own)?.group;
  const edges = network.flatMap(({ group, sends_to }) =>
    sends_to.map((edge) => [group, edge.group, edge.up]),
  );
  const inward = bridges
    .filter((bridge) => bridge.direction === "in")
    .map((bridge) => [bridge.group, own, true]);
  const pairs = new Map();
  for (const [from, to, up] of [...edges, ...inward]) {
    if (!places.has(from) || !places.has(to)) continue;
    const order = (a, b) => places.get(a).x - places.get(b).x || places.get(a).y - places.get(b).y;
    const [near, far] = [from, to].sort(order);
    const pair = pairs.get(`${near} ${far}`) ?? { near, far, up: true };
    pairs.set(`${near} ${far}`, {
      ...pair,
      up: pair.up && up,
      [from === near ? "outward" : "inward"]: true,
    });
  }
  return [...pairs.values()].map((pair) =>
    arrow(
      pair,
      places.get(pair.near),
      places.get(pair.far),
      pair.near === own && bridges.find((b) => b.group === pair.far),
    ),
  );
}

function arrow({ up, outward, inward }, near, far, counts) {
  const tone = up ? "good" : "bad";
  if (near.column === far.column) {
    const x = near.x + near.width / 2;
    return svg(`path.wire.${tone}`, {
      d: `M${x} ${near.y + BOX.height / 2}V${far.y - BOX.height / 2}`,
    });
  }
  const [x1, x2] = [near.x + near.width + 3, far.x - 3];
  const y1 = near.column ? near.y : near.y + Math.max(-90, Math.min(90, far.y - near.y));
  const x = (x1 + x2) / 2;
  const y = (y1 + far.y) / 2;
  return svg(
    `g.bridge.${tone}`,
    svg(`path.wire.${tone}`, { d: `M${x1 + 2} ${y1}C${x} ${y1} ${x} ${far.y} ${x2 - 2} ${far.y}` }),
    outward && svg("path.head", { d: `M${x2} ${far.y}l-9 -5v10z` }),
    inward && svg("path.head", { d: `M${x1} ${y1}l9 -5v10z` }),
    counts && svg("text.note", { x, y: y - 9 }, `${brief(counts.forwarded)} out`),
    counts && svg("text.note", { x, y: y + 17 }, `${brief(counts.received)} in`),
  );
}
