"""One soak: traffic, rounds of faults with progress after each, and then the accounts."""

import random
import time
from collections import Counter

from tests.soak import spark_jobs
from tests.soak.cluster import PATIENCE, Cluster
from tests.soak.faults import Faults, plant_loss, rounds
from tests.soak.flows import JavaFlow, StompFlow
from tests.soak.mqtt_flow import MqttFlow
from tests.support.brokers import batonmq, wait_until

LONGEST_ROUND = 40  # The Java client must send its last message in calm.
SPARK_LAG = 180  # Seconds of further rounds while Spark, which is slow to start, catches up.
CALM = 8  # Seconds for which both groups must be empty, since they are asked one after the other.


class Soak:
    def __init__(self, directory, seconds, cleanup):
        self._began, self._seconds = time.monotonic(), seconds
        self.cluster = Cluster(directory, cleanup)
        east, west = self.cluster.pairs
        self.query = spark_jobs.Query(directory / "spark", west, "raw", east, "refined")
        cleanup.callback(self.query.kill)
        stomp = StompFlow("STOMP", 20).send_to(west, "orders").route(east, "orders", "shipped")
        self.spark = StompFlow("Spark", 20).send_to(west, "raw").receive_from(west, "refined")
        self.flows = [
            stomp.receive_from(west, "shipped"),
            MqttFlow("MQTT", 20, west, east),
        ]
        # Unread until the end, so compaction must carry them through every fault.
        self.parked = {
            pair: StompFlow(f"parked in {pair.name}", 2).send_to(pair, f"parked.{pair.name}")
            for pair in self.cluster.pairs
        }
        self._wait_for_progress(self.flows, time.time())
        lasting, trace = int(seconds) + LONGEST_ROUND, directory / "java.trace"
        self.flows.append(JavaFlow("Java", 40, east, west, lasting, trace, cleanup))
        self._began = time.monotonic()

    def say(self, text):
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        print(f"{time.strftime('%H:%M:%S')} {minutes:3}:{seconds:02}  {text}", flush=True)

    def storm(self, seed):
        faults, counts, healings = Faults(self.cluster, self.query), Counter(), []
        for steps in rounds(random.Random(seed)):
            if time.monotonic() - self._began > self._seconds:
                break
            roles = {pair.name: pair.by_role() for pair in self.cluster.pairs}
            for fault, group, role, seconds in steps:
                if fault == "kill_spark" and not self.spark.has_moved_since(self.query.started):
                    continue  # It is still starting.
                broker = group and roles[group][role == "standby"]
                whom = f" {broker.name}, the {role}" if broker else ""
                self.say(f"{fault}{whom}; {seconds:.1f} s")
                getattr(faults, fault)(broker)
                counts[fault] += 1
                time.sleep(seconds)
            self.cluster.heal()
            healed = time.time()
            self.cluster.wait_until_whole()
            self._wait_for_progress(self.flows, healed)
            self.say(f"  healed, and the clients had moved after {time.time() - healed:.1f} s")
            healings.append(healed)
            overdue = [moment for moment in healings if moment < healed - SPARK_LAG]
            self._wait_for_progress([self.spark], max(overdue, default=-1))
        self._wait_for_progress([self.spark], max(healings, default=0))
        self.say(f"{counts.total()} faults in {len(healings)} rounds: {dict(counts)}")

    def plant_loss(self):
        self.say("planting a loss")
        plant_loss(self.cluster)

    def _wait_for_progress(self, flows, moment):
        """Each flow must deliver a message that it sent after that moment."""

        def has_moved(flow):
            self.query.check_alive()
            for member in self.cluster.members:
                member.check_alive()
            assert not flow.faults, f"{flow.name}: {flow.faults[:5]}"
            return flow.has_moved_since(moment)

        for flow in flows:
            wait_until(lambda flow=flow: has_moved(flow), f"{flow.name} to move", PATIENCE)

    def settle_accounts(self):
        """Returns all that is wrong."""
        flows = [*self.parked.values(), self.spark, *self.flows]
        for pair, flow in self.parked.items():
            flow.receive_from(pair, f"parked.{pair.name}")
        for flow in flows:
            flow.stop_sending()
        wrong = self._wait_until_empty()
        confirmed = 0
        for flow in flows:
            counts = flow.close()
            confirmed += counts["confirmed"]
            self.say(f"{flow.name}: {counts}")
            wrong += [f"{flow.name}: {fault}" for fault in flow.faults[:5]]
        self.query.kill()
        takeovers = {each["name"][:4]: each["epoch"] - 1 for each in self.cluster.statuses()}
        self.say(f"takeovers: {takeovers}; restarts of a starved Spark: {self.query.starved}")
        wrong += self._stop_and_verify()

        report, faults = spark_jobs.audit(self.cluster.pairs)
        totals = {key: report[key] for key in ("messages", "hand_overs", "lost", "doubled")}
        self.say(f"audit: {totals}")
        if report["messages"] < confirmed:
            faults.append(f"it saw {report['messages']} messages of {confirmed} confirmed")
        return wrong + [f"audit: {fault}" for fault in faults]

    def _wait_until_empty(self):
        began = last_seen = time.monotonic()
        while time.monotonic() - last_seen < CALM:
            self.query.check_alive()
            statuses = self.cluster.statuses()
            if any(status["messages"] for status in statuses):
                last_seen = time.monotonic()
            if last_seen - began > PATIENCE:
                return [f"stranded: {[status['destinations'] for status in statuses]}"]
            time.sleep(0.5)
        return []

    def _stop_and_verify(self):
        wrong = []
        for pair in self.cluster.pairs:
            for member in reversed(pair.by_role()):
                if member.stop(PATIENCE):
                    wrong.append(f"{member.name} did not stop cleanly")
                if "Traceback (most recent call last)" in member.log():
                    wrong.append(f"{member.log_path} holds a traceback")
            verified = batonmq("journal", "verify", member.config_path, timeout=PATIENCE)
            if verified.returncode:
                wrong.append(f"the store of {pair.name}: {verified.stdout}{verified.stderr}")
        return wrong
